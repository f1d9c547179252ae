"""Gaussian beliefs about the weights of a score, shared by the stated models."""
