"""A mixture of distributions with independent columns."""
