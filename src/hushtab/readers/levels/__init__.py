"""Turning raw cells into level codes, and reporting what was odd."""
