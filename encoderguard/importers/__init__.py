"""Turning checkpoints into encoders, for `encoderguard import`. Start at `importer`.

A checkpoint is opened as a *source*, which poses *questions* about whatever the file cannot tell,
such as the normalisation. The answers are *choices*. They come from the user's flags, from usual
values, or from trying candidates against embeddings that the user's own code made.
"""
