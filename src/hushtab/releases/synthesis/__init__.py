"""Synthetic rows: records fitted to a release, then linked, given values, and written."""
