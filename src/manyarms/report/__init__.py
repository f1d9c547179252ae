"""Results as plots and as one HTML file."""
