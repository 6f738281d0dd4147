"""The third party that settles who owns an encoder."""
