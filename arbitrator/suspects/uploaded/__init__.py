"""Uploaded encoders, which are checked and run in a child process under the operator's limits."""
