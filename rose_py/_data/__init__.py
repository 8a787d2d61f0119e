"""Conversion of input frames and vectors to validated arrays."""
