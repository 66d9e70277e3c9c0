"""Linear and logistic models, fitted to noisy tables, with intervals that hold the noise."""
