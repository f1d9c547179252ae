"""Effects of action features crossed with context features, with learned variances."""
