"""`hushtab init`: drafting a spec from a header, and from what is declared public."""
