"""Linear and logistic regression on noisy tables, with intervals that allow for the noise."""
