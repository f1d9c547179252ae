"""The loop, its log and live progress."""
