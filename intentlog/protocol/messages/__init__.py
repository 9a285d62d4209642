"""Read a chat message of any tool's format as a role and parts: text, reasoning, calls, results."""
