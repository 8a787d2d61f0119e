"""Estimates of accuracy. One loop serves them all; they differ in which rows it is given."""
