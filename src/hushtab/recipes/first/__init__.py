"""The steps that come before any figure, and what they find: levels, limits and bands."""
