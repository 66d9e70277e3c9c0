"""Experiments that put a lower bound on a mechanism's epsilon."""
