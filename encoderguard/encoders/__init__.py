"""Encoders: architectures, preprocessing, bundles and the ENCODER forms."""
