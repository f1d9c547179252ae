"""Where to search: each space finds its best actions under a score."""
