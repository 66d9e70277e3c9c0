"""Measurements that are chosen to suit the queries, as in the matrix mechanism."""
