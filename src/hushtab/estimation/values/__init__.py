"""The distributions of numeric variables, and their dependence on the categorical columns."""
