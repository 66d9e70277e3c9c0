"""Plumbing that every layer may use. It knows nothing of specs or privacy."""
