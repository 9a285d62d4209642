"""The order of changes, and cursors, in memory."""

from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from types import SimpleNamespace as Row
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from intentlog import CorruptData, UnknownCursor
from intentlog.features.changes import rules
from intentlog.features.changes.cursor import Cursor
from intentlog.features.changes.progress import Entry, Progress, Stage

ID = uuid4()
START = datetime(2026, 1, 1, tzinfo=UTC)


def record(kinds):
    """Return the rows of an episode with these changes, and its progress after each."""
    episode, segments, nodes, history = Row(closed_at=None, sealed_at=None), {}, {}, [Progress()]
    for second, kind in enumerate(kinds):
        at, now = history[-1], START + timedelta(seconds=second)
        if kind == "segment":
            segments[ID, at.segments] = Row(second=second)
            at = at._replace(segments=at.segments + 1)
        elif kind in ("node", "node_erased"):
            node_type = "signal" if kind == "node" else "erasure"
            nodes[ID, at.nodes] = Row(
                type=node_type, subject_id=uuid4(), segment_count=at.segments, created_at=now
            )
            at = at._replace(nodes=at.nodes + 1)
        elif kind == "episode_erased":
            at = at._replace(erased=1)
        else:
            episode.closed_at = now if kind == "finished" else episode.closed_at
            episode.sealed_at = now if kind == "sealed" else episode.sealed_at
            at = at._replace(stage=at.stage + 1)
        history.append(at)
    return rules.Rows({ID: episode}, segments, nodes), history


def only(rows, ranges):
    return {(id_, n): rows[id_, n] for id_, start, stop in ranges for n in range(start, stop)}


NODES = st.lists(st.sampled_from(["node", "node_erased"]), max_size=3)


@settings(deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(["segment", "node"]), max_size=12), NODES, NODES, st.data())
def test_the_order_is_the_same_however_commits_and_pages_divide_it(body, closed, sealed, data):
    kinds = ["opened", *body, "finished", *closed, "sealed", *sealed, "episode_erased"]
    rows, history = record(kinds)
    commits = sorted({0, len(kinds), *data.draw(st.sets(st.integers(1, len(kinds))))})
    entries = [
        Entry(number, 7, ID, history[before], history[after])
        for number, (before, after) in enumerate(pairwise(commits), 1)
    ]
    limit, cursor, got = data.draw(st.integers(1, 6)), Cursor(), []
    while left := rules.unread([e for e in entries if e.number >= cursor.number], cursor):
        segments, nodes = rules.ranges(left, limit)
        loaded = rows._replace(
            segments=only(rows.segments, segments), nodes=only(rows.nodes, nodes)
        )
        got += islice(rules.steps(left, loaded), limit)
        cursor = Cursor.parse(str(got[-1].cursor))
    assert [step.kind for step in got] == kinds
    assert [step.cursor.progress for step in got] == history[1:]


@pytest.mark.parametrize(
    "cursor",
    [
        Cursor(2, 7, Progress(1, 3)),
        Cursor(1, 8, Progress(1, 3)),
        Cursor(1, 7, Progress(1, 1)),
        Cursor(1, 7, Progress(1, 5)),
        Cursor(1, 7, Progress(2, 3)),
        Cursor(0, 7),
    ],
)
def test_a_cursor_that_the_feed_never_gave_is_refused(cursor):
    with pytest.raises(UnknownCursor):
        rules.unread([Entry(1, 7, ID, Progress(1, 2), Progress(1, 4))], cursor)


def test_a_missing_row_stops_the_feed():
    rows, _ = record(["opened", "segment"])
    with pytest.raises(CorruptData, match="segment 1"):
        list(rules.steps([Entry(1, 7, ID, Progress(), Progress(Stage.OPENED, 2))], rows))
