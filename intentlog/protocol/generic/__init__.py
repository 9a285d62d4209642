"""ASTP's node-generic constructions. Nothing here knows of episodes or segments (G-6)."""
