"""From batches of raw cells to the coded rows that an engine holds."""
