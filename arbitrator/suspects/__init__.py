"""Getting embeddings from a suspect, which is an uploaded encoder or someone else's API."""
