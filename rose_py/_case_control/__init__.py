"""Logistic regression for rows that were sampled by class."""
