"""Decide which thread each step goes to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from intentlog.features.traces.model import Step


def by_thread(steps: Iterable[Step], earlier: Mapping[str, str]) -> dict[str, list[Step]]:
    """`earlier` has the thread in which each trace has calls already, by the trace's id."""
    threads = defaultdict[str, list[Step]](list)
    for step in steps:
        trace_id = step.span.trace_id
        known = earlier.get(trace_id)
        if step.call:
            threads[step.conversation or known or trace_id].append(step)
        elif step.shown or step.output or (step.subject and (known or step.kind == "agent")):
            # A root span comes last. If its calls named no conversation, it stays with them, so
            # that it repeats nothing and its user is theirs.
            threads[
                trace_id if known == trace_id else step.conversation or known or trace_id
            ].append(step)
    return threads
