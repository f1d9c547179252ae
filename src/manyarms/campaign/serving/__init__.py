"""Choosing and learning as two loops, which meet only in the log and on the store's board."""
