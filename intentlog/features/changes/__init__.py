"""A feed of every change in a workspace."""

from intentlog.registry import Feature

FEATURE = Feature()
