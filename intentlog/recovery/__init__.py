"""Finish or close what was interrupted, and remove what nothing points to."""
