"""Rows of features, and their encodings."""
