"""Finding a fingerprint in a suspect: readings that never see the key, and then the key."""
