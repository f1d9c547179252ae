"""What to believe: each model keeps a posterior and draws scores from it."""
