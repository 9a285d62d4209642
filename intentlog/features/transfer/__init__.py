"""Export a whole workspace, and import it into another deployment."""

from intentlog.registry import Feature

FEATURE = Feature()
