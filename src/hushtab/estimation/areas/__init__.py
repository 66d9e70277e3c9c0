"""Estimating the tables of nested areas from the top down, one level at a time."""
