"""OpenTelemetry traces, taken over OTLP/HTTP and recorded as threads, messages and calls."""

from intentlog.registry import Feature

FEATURE = Feature(builds_on=["threads", "calls"], routes=["api:router"])
