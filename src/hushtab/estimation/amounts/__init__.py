"""Sums, means, shares and quantiles from noisy tallies. docs/statistics.md derives the methods."""
