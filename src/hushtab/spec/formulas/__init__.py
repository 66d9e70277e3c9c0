"""Model formulas. They are parsed and checked, and never run as code."""
