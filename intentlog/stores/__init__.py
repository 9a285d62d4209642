"""One adapter for each store. Every call has a deadline and fails with a typed error."""
