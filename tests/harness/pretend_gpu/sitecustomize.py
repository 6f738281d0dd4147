"""Gives pretend GPUs to every Python process that has this folder on its PYTHONPATH."""

from tests.harness.pretend_gpu import pretend_gpus

_for_the_life_of_the_process = pretend_gpus()
_for_the_life_of_the_process.__enter__()
