"""What every family of MCP tools shares: arguments, hints, and whose name the model writes in."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Annotated
from uuid import UUID

from mcp.types import ToolAnnotations
from pydantic import Field

from intentlog import Client, Episode, Forbidden, InvalidRequest

PAGE_CHARS_MAX = 20_000
_EPISODES_REMEMBERED = 10_000

EpisodeId = Annotated[UUID, Field(description="From open_episode, list_episodes or search.")]
Key = Annotated[
    str | None,
    Field(description="Any name of your choice. A call repeated with it gets the first result."),
]
Instant = Annotated[datetime | None, Field(description="ISO 8601. UTC unless it has an offset.")]
OwnName = Annotated[
    str | None, Field(description="Your name. Needed, unless this server has given you one.")
]

READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
ADDS = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)
CHANGES = ADDS.model_copy(update={"destructive_hint": True})
ENDS = CHANGES.model_copy(update={"idempotent_hint": True})

Tool = tuple[str, Callable[..., Awaitable[object]], ToolAnnotations]  # With its title.


class Caller:
    """The model. If its name is `pinned`, it writes only as that, and in that agent's episodes."""

    def __init__(self, client: Client, pinned: str | None) -> None:
        self.log = client
        self.pinned = pinned
        self._own: dict[UUID, None] = {}  # Oldest first. These need no token that can read.

    def check(self, claimed: str | None) -> None:
        if self.pinned is not None and claimed not in (None, self.pinned):
            raise Forbidden(
                f"This server acts only as {self.pinned!r}. Nothing was done. Leave `agent` out."
            )

    def name(self, claimed: str | None) -> str:
        self.check(claimed)
        if (name := claimed or self.pinned) is None:
            raise InvalidRequest("Give your name as `agent`. Nothing was done.")
        return name

    async def open(self, agent: str | None, title: str, key: str | None) -> Episode:
        episode = await self.log.open_episode(agent=self.name(agent), title=title, key=key)
        if key is None:  # With a key, it could be one that was there before.
            self._remember(episode.id)
        return episode

    async def episode(self, episode_id: UUID) -> Episode:
        """Return an episode that the model may write to."""
        episode = self.log.episode(episode_id)
        if self.pinned is not None and episode_id not in self._own:
            if (await episode.info()).agent != self.pinned:
                raise Forbidden(
                    f"Episode {episode_id} is another agent's, and this server acts only as "
                    f"{self.pinned!r}. Nothing was done. Use one from open_episode."
                )
            self._remember(episode_id)
        return episode

    def _remember(self, episode_id: UUID) -> None:
        self._own[episode_id] = None
        if len(self._own) > _EPISODES_REMEMBERED:
            del self._own[next(iter(self._own))]


def aware(instant: datetime | None) -> datetime | None:
    return instant and instant.replace(tzinfo=instant.tzinfo or UTC)
