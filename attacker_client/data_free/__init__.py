"""Thieves with no images of their own."""
