"""The attacks: what each trains a copy on, and the training itself."""
