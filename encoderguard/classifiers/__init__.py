"""Classifiers, each an encoder with a linear head: fitting, storing and running them."""
