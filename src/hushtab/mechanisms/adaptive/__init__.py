"""The `adaptive` mechanism: a model, fitted to the small tables that it gets most wrong."""
