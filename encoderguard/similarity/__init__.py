"""Scores of how alike two encoders are, from their embeddings of the same images.

"The paper" here is Dataset Inference for Self-Supervised Models (Dziedzic et al., NeurIPS 2022).
"""
