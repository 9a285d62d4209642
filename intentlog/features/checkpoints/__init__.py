"""Checkpoints: the saved states from which an agent's thread can go on."""

from intentlog.registry import Feature

FEATURE = Feature(
    builds_on=["threads"],
    operations=["rules:SaveCheckpoint"],
    node_types=["model:Checkpoint"],
    storage=["sql:STORAGE"],
    tables=["tables:TABLES"],
    erasure_steps=["jobs:ERASE_CHECKPOINTS"],
    checks=["check:CheckpointCheck"],
    routes=["api:router"],
)
