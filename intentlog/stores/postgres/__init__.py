"""The authoritative structural store. All safety rests on its constraints and row locks.

Each module holds the SQL for one subject. Each public function is one statement or one
transaction, so it happens whole or not at all.
"""
