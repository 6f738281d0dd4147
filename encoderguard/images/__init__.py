"""Images and sets of images: reading, decoding, preprocessing and augmenting them.

Start at `image_set` for the interface, and at `loader` for opening a dataset.
"""
