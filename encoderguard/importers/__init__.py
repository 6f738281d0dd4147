"""Turning the checkpoints that people have into encoders."""
