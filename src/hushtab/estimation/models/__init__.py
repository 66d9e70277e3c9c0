"""Models of the data that are fitted to noisy measurements, and from which any table is read."""
