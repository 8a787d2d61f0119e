"""Logistic regression on arrays of shape (n_columns, n_rows)."""
