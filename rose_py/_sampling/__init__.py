"""ROSE and random over- and under-sampling."""
