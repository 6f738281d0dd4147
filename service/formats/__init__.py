"""The bodies that the embedding routes read and write."""
