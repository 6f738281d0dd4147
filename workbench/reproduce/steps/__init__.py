"""The kinds of work that experiments are made of, such as training, stealing and claiming."""
