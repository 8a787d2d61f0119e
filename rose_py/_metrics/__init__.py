"""Accuracy metrics, their intervals, and threshold analysis."""
