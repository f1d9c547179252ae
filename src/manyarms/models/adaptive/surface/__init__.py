"""A Gaussian process over a few numeric columns, at a cost that history does not raise."""
