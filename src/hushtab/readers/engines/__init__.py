"""Limiting each unit's rows and counting them, on one machine or on Spark."""
