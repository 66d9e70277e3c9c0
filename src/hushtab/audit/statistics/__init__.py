"""Attacks on published tables, statistics and synthetic rows."""
