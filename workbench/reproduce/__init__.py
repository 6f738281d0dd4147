"""The `reproduce` command: the papers' experiments and our own, with their tables and plots.

An experiment (`experiments/`) runs nothing. It returns a `Design`, whose cells each name a figure
of a step (`steps/`). `runner.py` runs each step once, and `report/` fills in the tables.
"""
