"""The linear algebra of tables: axes, residuals, variances and query weights."""
