"""The durable log, its file format and off-policy evaluation."""
