"""How useful synthetic rows are, beside the real ones. All of it is confidential."""
