"""The default model's compiled code."""
