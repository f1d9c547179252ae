"""Side-by-side measurements against the fastest peers."""
