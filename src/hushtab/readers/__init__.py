"""From files and frames to rows of level codes, limited per unit, and their counts."""
