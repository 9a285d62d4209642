"""Prometheus counters and histograms of one process. `api.gauges` has the shared gauges.

These add up across replicas. Every label takes its values from a fixed set in this package, never
from a caller.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from intentlog.protocol.errors import (
    EpisodeFinished,
    KeyConflict,
    Unauthorized,
    Unavailable,
    UnknownEpisode,
    WriteFailed,
)

STORES = ("s3", "postgres", "redis", "qdrant")

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)
disable_created_metrics()  # type: ignore[no-untyped-call]


def _counter(name: str, description: str, *labels: str) -> Counter:
    return Counter(f"intentlog_{name}", description, labels, registry=REGISTRY)


def _histogram(name: str, description: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
    return Histogram(f"intentlog_{name}", description, labels, registry=REGISTRY, buckets=buckets)


commits = _counter("commits_total", "Intents committed. A repeat is not counted again.")
refusals = _counter("refusals_total", "Intents refused or turned away, by error code.", "code")
seals = _counter("seals_total", "Episodes sealed.")
anchor_errors = _counter("anchor_errors_total", "Stamps that the authority failed to give.")
recovery_actions = _counter("recovery_actions_total", "What recovery did.", "action")
store_errors = _counter("store_errors_total", "Calls that a store failed or let time out.", "store")
unexpected_errors = _counter("unexpected_errors_total", "Passes of a role that met a bug.")
spans = _counter("spans_total", "OpenTelemetry spans received, by what they describe.", "kind")
spans_rejected = _counter("spans_rejected_total", "Spans that could not be recorded whole.")
http_requests = _counter("http_requests_total", "API requests answered.", "route", "status")
http_shed = _counter("http_shed_total", "Requests refused for want of capacity.", "limit")
http_dropped = _counter("http_dropped_total", "Connections that we cut off.", "reason")
http_connections = Gauge("intentlog_http_connections", "Open connections.", registry=REGISTRY)

batch_intents = _histogram("batch_intents", "Intents in each batch.", (1, 4, 16, 64, 256, 1024))
phase_seconds = _histogram(
    "phase_duration_seconds", "A batch's time in each phase.", (*_SECONDS, 300, 3600), "phase"
)
store_seconds = _histogram("store_call_duration_seconds", "Calls to a store.", _SECONDS, "store")
http_seconds = _histogram("http_request_duration_seconds", "API requests.", _SECONDS, "route")

# A series that starts at 1 shows no increase, so those that matter start at 0.
for _error in (UnknownEpisode, EpisodeFinished, KeyConflict, Unauthorized, WriteFailed):
    refusals.labels(_error.code)
for _action in ("committed", "coordinated", "abandoned", "failed"):
    recovery_actions.labels(_action)
for _phase in ("queued", "declared", "stored", "committed", "coordinated"):
    phase_seconds.labels(_phase)
_BY_STORE = {name: (store_seconds.labels(name), store_errors.labels(name)) for name in STORES}


@contextmanager
def store_call(store: str, *, blocking: bool = False) -> Iterator[None]:
    """Time a call, and count its failure. A `blocking` one's time says nothing of the store."""
    (seconds, errors), start = _BY_STORE[store], time.perf_counter()
    try:
        yield
    except Unavailable:
        errors.inc()
        raise
    finally:
        if not blocking:
            seconds.observe(time.perf_counter() - start)
