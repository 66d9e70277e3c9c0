"""The columns that a spec declares, and their levels."""
