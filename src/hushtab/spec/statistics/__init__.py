"""Figures other than plain counts: what a spec asks for, and what must be measured for it."""
