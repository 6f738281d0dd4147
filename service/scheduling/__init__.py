"""Sharing the queue, the decoding threads and the engine fairly between accounts.

`capacity.py` admits a request, `pipeline.py` decodes its images, and `batcher.py` runs them
through the engine and the stages, together with other requests' images.
"""
