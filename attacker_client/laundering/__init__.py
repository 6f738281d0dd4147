"""Laundering: what a thief does to a copy to hide where it came from."""
