"""What the audit of a classifier shares with the experiments."""
