"""Exact random draws, in whole numbers, from the operating system's randomness."""
