"""Sessions: the ordered list of a thread's messages that an agent is given as its history."""

from intentlog.registry import Feature

FEATURE = Feature(
    builds_on=["threads"],
    operations=["rules:AddItems", "rules:RemoveItem"],
    node_types=["model:SessionChange"],
    storage=["sql:STORAGE"],
    tables=["tables:TABLES"],
    erasure_steps=["jobs:ERASE_ITEMS"],
    checks=["check:SessionCheck"],
    routes=["api:router"],
)
