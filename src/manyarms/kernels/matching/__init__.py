"""Updating a Gaussian belief through a link, by matching moments."""
