"""The two papers' quantities, as pure functions on numbers and finite problems."""
