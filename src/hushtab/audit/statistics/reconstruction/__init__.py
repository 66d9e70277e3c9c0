"""Attacks that rebuild secret values or whole records from published counts."""
