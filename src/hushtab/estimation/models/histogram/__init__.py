"""A weight for every possible record, where those are few enough to list."""
