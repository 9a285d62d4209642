"""The rules of the record, as pure functions: no I/O, and no clock or randomness of their own."""
