"""The kinds of file that can be imported, and the detection of a checkpoint's kind."""
