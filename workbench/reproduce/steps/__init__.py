"""The kinds of step that experiments are built from."""
