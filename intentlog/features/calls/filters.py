"""Build the SQL that selects a workspace's calls. Each filter has an index."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

from intentlog.features.calls.reads import CallFilter
from intentlog.protocol.fields import json_text
from intentlog.stores.postgres.episode_filters import THREAD_ID
from intentlog.stores.postgres.nodes import is_erased

_EPOCH, _LAST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def cursor_after(started_at: datetime, node_id: UUID) -> str:
    return f"{(started_at - _EPOCH) // _MICROSECOND}.{node_id.hex}"


def matching(
    workspace_id: int, only: CallFilter, episode_ids: list[UUID] | None, cursor: str | None = None
) -> tuple[str, list[object]]:
    """Return `FROM … WHERE …` with the calls as `c`, and its arguments.

    `episode_ids` are the episodes that match, if they are few. Otherwise each call's is tested.
    """
    arguments: list[object] = [workspace_id]

    def given(value: object) -> str:
        arguments.append(value)
        return f"${len(arguments)}"

    where = ["c.workspace_id = $1"]
    for type_, name in (("tool_call", only.tool), ("model_call", only.model)):
        where += [f"c.type = '{type_}' AND c.name = {given(name)}"] if name else []
    for column, value in (("type", only.type), ("agent", only.agent), ("status", only.status)):
        where += [f"c.{column} = {given(value)}"] if value else []
    where += ["c.status <> 'ok'"] if only.status not in (None, "ok") else []  # For its indexes.
    for operator, time in ((">=", only.since), ("<", only.until)):
        where += [f"c.started_at {operator} {given(min(max(time, _EPOCH), _LAST))}"] if time else []
    if cursor:
        microseconds, node_id = cursor.split(".")
        time = _EPOCH + min(int(microseconds) * _MICROSECOND, _LAST - _EPOCH)
        where.append(f"(c.started_at, c.node_id) < ({given(time)}, {given(UUID(node_id))})")

    narrowed = [f"trace_id = {given(UUID(only.trace_id))}"] if only.trace_id else []
    narrowed += [f"episode_id = {given(only.episode_id)}"] if only.episode_id else []
    if episode_ids is not None:
        narrowed.append(f"episode_id = ANY({given(episode_ids)})")
    elif only.subject or only.labels or only.thread:
        its = [f"subject = {given(only.subject)}"] if only.subject else []
        if only.labels:
            its.append(f"labels::jsonb @> {given(json_text(only.labels))}::text::jsonb")
        if only.thread:
            its.append(f"thread_id = {THREAD_ID.format(key=given(only.thread))}")
        episode = "SELECT FROM intentlog.episodes WHERE id = c.episode_id"
        where.append(f"EXISTS ({episode} AND {' AND '.join(its)} OFFSET 0)")
    source = "intentlog.calls"
    if narrowed:  # OFFSET 0 has these found first, and then sorted.
        source = f"(SELECT * FROM {source} WHERE {' AND '.join(narrowed)} OFFSET 0)"
    return f"FROM {source} c WHERE {' AND '.join(where)} AND NOT {is_erased('c')}", arguments
