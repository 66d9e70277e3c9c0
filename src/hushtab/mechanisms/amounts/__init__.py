"""Measuring a spec's statistics, beside whichever mechanism measures its plain counts."""
