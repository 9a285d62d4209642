"""Read other programs' transcripts, in flat memory, and record each conversation as an episode."""
