"""Check the agent's workspace against its journal, in which each line is an event:

turn     A `customer`'s turn returned. It `said` something, and `state` has all its messages.
ended    The customer's last turn is over. Its erasure may follow.
erased   The customer's erasure has committed.
"""

import itertools
import json
import re
from collections import defaultdict
from contextlib import suppress

WORKSPACE = "(SELECT id FROM intentlog.workspaces WHERE name = 'agents')"
EPISODES = f"(SELECT id FROM intentlog.episodes WHERE workspace_id = {WORKSPACE})"

_STARTS = ("<", "<answer ", "<kept ", "<traced ", "<traced answer ")
_MARKER = re.compile(rb"<(?:traced )?(?:answer |kept )?customer-[0-9]+ [0-9.]+>")


def markers_in(content):
    return [marker.decode() for marker in _MARKER.findall(content)]


async def searchable(postgres):
    """Return the places of the points that its unerased segments and titles should have."""
    rows = await postgres.fetch(
        f"""
        SELECT e.id::text, title <> '', ARRAY(
            SELECT sequence_index FROM intentlog.segments WHERE episode_id = e.id AND searchable
        ) FROM intentlog.episodes e WHERE workspace_id = {WORKSPACE} AND erased_at IS NULL
        """
    )
    titles = {(id_, id_) for id_, has_title, _ in rows if has_title}
    return titles | {(id_, index) for id_, _, indexes in rows for index in indexes}


async def check(postgres, journal, in_segments, anywhere, findings):
    """`in_segments` counts the markers in segments' frames, and `anywhere` has those in any."""
    turns, ends = defaultdict(list), defaultdict(set)
    for line in journal.read_text().splitlines() if journal.exists() else ():
        with suppress(ValueError):
            event = json.loads(line)
            if event["event"] == "turn":
                turns[event["customer"]].append(event)
            ends[event["event"]].add(event["customer"])
    named = "SELECT DISTINCT subject FROM intentlog.episodes WHERE subject IS NOT NULL"
    kept = {row[0] for row in await postgres.fetch(named)}

    for marker, count in in_segments.items():
        if count > 1:
            findings.add("doubled", f"{marker} is in {count} segments")
    for customer, own in turns.items():
        findings.checked["agent_turns"] += len(own)
        for before, after in itertools.pairwise(own):
            if after["state"][: len(before["state"])] != before["state"]:
                findings.add("lost", f"the state after {after['said']} lacks earlier messages")
        if customer in ends["erased"] or (customer in ends["ended"] and customer not in kept):
            findings.checked["erased_subjects"] += 1
            if customer in kept or any(f"{customer} " in marker for marker in anywhere):
                findings.add("uninvited", f"{customer} is erased, and is still stored")
            continue
        for turn in own:
            due = [turn["said"].replace("<", start) for start in _STARTS]
            if missing := [marker for marker in due if not in_segments[marker]]:
                findings.add("lost", f"no segment has {missing}")
