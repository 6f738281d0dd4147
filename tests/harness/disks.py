"""Writes that really fail, without root's rights."""

import resource
import sys
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def files_limited_to(size):
    """Make this process's writes beyond `size` bytes of any file fail with "File too large"."""
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Under a limit, Python would cache bytecode that is cut short, and fail on it ever after.
    with patch.object(sys, "dont_write_bytecode", True):
        limit_files_to(size)
        try:
            yield
        finally:
            limit_files_to(earlier[0])


def limit_files_to(size):
    """Move the limit within a block of `files_limited_to`, as when a disk fills during a run."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


def contents_of(folder):
    """Every file under a folder, hidden ones too, by its relative path."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
