"""Finding the backbone among a checkpoint's tensors, and converting it to a bundle's layout."""
