"""What ties columns together: nesting, and combinations that cannot occur."""
