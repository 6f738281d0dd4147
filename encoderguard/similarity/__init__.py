"""How alike two encoders are, from their embeddings of the same images."""
