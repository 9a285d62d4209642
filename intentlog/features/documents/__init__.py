"""Documents: erasable keys that each name the current version of some content, such as a memory."""

from intentlog.registry import Feature

FEATURE = Feature(
    builds_on=["threads"],
    operations=["rules:PutDocument"],
    errors=["model"],
    storage=["sql:STORAGE"],
    tables=["tables:TABLES"],
    erasure_steps=["jobs:ERASE_DOCUMENTS"],
    retention_filters=["jobs:KeepCurrent"],
    staleness_checks=["staleness:CHECK"],
    checks=["check:DocumentCheck"],
    routes=["api:router"],
)
