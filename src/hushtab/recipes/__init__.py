"""Recipes: the steps that a job will take, and each one's share of the budget."""
