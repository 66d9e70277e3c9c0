"""How real values are spread: their shapes, and their links to the columns."""
