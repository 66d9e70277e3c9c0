"""Models that are fitted to noisy measurements, and give any table."""
