"""The flat tables that `intentlog export --table` writes, for analysis in other tools."""
