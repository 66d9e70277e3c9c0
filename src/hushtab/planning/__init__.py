"""What can be known before any data is read."""
