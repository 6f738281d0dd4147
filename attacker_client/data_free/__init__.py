"""Data-free attacks, in which a thief with no images of its own invents them."""
