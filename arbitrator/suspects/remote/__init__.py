"""Suspects that are APIs: which may be queried, the client, and the stored answers."""
