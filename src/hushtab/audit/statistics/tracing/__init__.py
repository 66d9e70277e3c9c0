"""Attacks that tell whether a person is behind published figures."""
