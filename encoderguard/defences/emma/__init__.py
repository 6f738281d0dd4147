"""EMMA for encoders: a reconstruction of Wu et al. (2024), whose code is not public."""
