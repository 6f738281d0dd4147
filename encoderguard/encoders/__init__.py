"""Encoders, which turn images into embeddings: how they are described, built, saved and loaded.

Start at `encoder` for the interface, `spec` for the description and `loader` for opening one.
`timm_models`, `transformers_models`, `two_towers` and `onnx_encoder` import heavy libraries, so the
other modules here import them only inside the functions that need them.
"""
