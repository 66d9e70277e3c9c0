"""Where the cells of tables lie in a flat array, and the loops that count into them."""
