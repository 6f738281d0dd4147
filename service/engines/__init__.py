"""The engines, which run the encoder as fast as its device allows. `selection.py` picks one."""
