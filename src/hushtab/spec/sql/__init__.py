"""The SQL subset, read into conditions and totals. No engine ever runs the text."""
