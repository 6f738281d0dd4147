"""Dataset inference: does an encoder know the members better than the held-out images?"""
