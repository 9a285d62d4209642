"""The summary of a chaos run, as text or JSON."""

import statistics
from collections import Counter
from dataclasses import dataclass, field

from tests.chaos.checker import Findings


@dataclass
class Report:
    seed: int
    seconds: float  # As asked for.
    pace: str
    seconds_of_faults: float = 0
    seconds_to_converge: float | None = None
    faults: Counter = field(default_factory=Counter)
    takeovers: dict = field(default_factory=dict)  # Lists of seconds, by the kind of fault.
    findings: Findings | None = None  # The checker's. None if the run never got that far.
    node_client: str = "not run"
    product_check: str = "not run"
    failures: list = field(default_factory=list)  # The run's own: crashes and time-outs.

    @property
    def passed(self):
        return self.findings is not None and not self.findings and not self.failures

    def as_json(self):
        findings = self.findings if self.findings is not None else Findings()
        return {
            "passed": self.passed,
            "seed": self.seed,
            "pace": self.pace,
            "seconds_of_faults": round(self.seconds_of_faults, 1),
            "seconds_to_converge": self.seconds_to_converge,
            "checked": dict(sorted(findings.checked.items())),
            "faults": dict(sorted(self.faults.items())),
            "damage": findings.counts if self.findings is not None else {},
            "seconds_to_take_over": {
                kind: {
                    "samples": len(seconds),
                    "median": round(statistics.median(seconds), 1),
                    "max": round(max(seconds), 1),
                }
                for kind, seconds in sorted(self.takeovers.items())
            },
            "node_client": self.node_client,
            "intentlog_check": self.product_check,
            "failures": [*self.failures, *findings.examples],
        }

    def __str__(self):
        fields = self.as_json()
        failures = fields.pop("failures")
        lines = [*_table(fields), *(f"FAILED: {failure}" for failure in failures)]
        if not self.passed:
            lines.append(
                f"Rerun: python -m tests.chaos --seed {self.seed} --seconds {self.seconds:g} "
                f"--pace {self.pace}"
            )
        return "\n".join(lines)


def _table(fields, indent=""):
    for name, value in fields.items():
        label = indent + name.replace("_", " ")
        if isinstance(value, dict):
            yield label
            yield from _table(value, indent + "  ")
        else:
            yield f"{label:<32}{value}"
