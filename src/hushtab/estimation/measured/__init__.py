"""Estimates that are read straight from measurements, with their errors."""
