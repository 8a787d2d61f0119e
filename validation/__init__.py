"""Parity with R, and the results of the papers and of simulations."""
