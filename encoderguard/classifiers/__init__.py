"""Classifiers: an encoder with a linear head."""
