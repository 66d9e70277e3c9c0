"""The linear algebra of contingency tables: axes, residuals, variances and query weights.

These terms recur. A *level* is one of a column's values. A *family* is a set of nested columns,
such as state, county and tract. An *axis* is one dimension of a measured table: a column, perhaps
with levels merged. A `Layout` lists many tables, whose cells lie end to end in one flat array; each
is a row of axis numbers, padded with `PAD`. A table's *residual* is its highest-order interaction,
as in analysis of variance: the part that none of its marginals explains.
"""
