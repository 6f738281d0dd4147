"""Suspects as they come: uploads, which run in a child process, and other people's APIs."""
