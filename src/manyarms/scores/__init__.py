"""The kinds of score that models make and spaces search."""
