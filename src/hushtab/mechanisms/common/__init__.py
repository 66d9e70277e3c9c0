"""What the mechanisms share."""
