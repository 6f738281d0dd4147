"""Dataset inference, which tests whether an encoder was trained on certain images.

A pool of images is split into members, which the owner trains on, and held-out images. The tests
ask whether a suspect knows the members better.
"""
