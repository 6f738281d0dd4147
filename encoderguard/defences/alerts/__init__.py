"""Noticing the signs of a theft in a window of one account's recent images.

`detector.Detector` is the entry point, and `synthetic`, `repeats` and `distribution` have the
rules. A sign informs the owner, and proves nothing: an honest customer can show any of them.
"""
