"""One reader for each way that a dataset is stored."""
