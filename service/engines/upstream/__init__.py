"""The gateway's engines, which have a server of the owner's compute the embeddings."""
