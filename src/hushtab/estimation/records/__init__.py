"""Fitting whole records to noisy tables."""
