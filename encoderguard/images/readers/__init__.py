"""The readers of datasets, one for each format. `images.loader` chooses among them."""
