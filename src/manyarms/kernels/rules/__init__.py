"""The compiled parts of the rules for deciding."""
