"""Open an episode."""

from intentlog.protocol.errors import EpisodeExists
from intentlog.protocol.lifecycle import Status
from intentlog.protocol.operations.base import Change, Label, Name, Operation, Situation
from intentlog.protocol.rows import EpisodeRow


class Open(Operation, frozen=True, tag="open"):
    ledger_name = "EPISODE_CREATE"
    opens_episode = True

    agent: Name
    title: Label = ""

    def decide(self, at: Situation) -> Change:
        if at.found is not None:
            raise EpisodeExists(
                f"The episode id {at.episode_id} is taken. Nothing was written. "
                "Propose a new random id."
            )
        episode = EpisodeRow(
            id=at.episode_id,
            workspace_id=at.workspace_id,
            key=at.key,
            agent=self.agent,
            title=self.title,
            status=Status.CREATED,
            capture_posture="none",
            created_at=at.now,
            updated_at=at.now,
        )
        return Change(episode, {"status": episode.status}, episode.id, self.agent)
