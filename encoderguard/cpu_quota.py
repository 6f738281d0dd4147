"""Keeping the default number of threads within a container's CPU quota."""

import os
from functools import cache

import joblib
import psutil
import torch
from threadpoolctl import threadpool_limits


@cache
def apply_cpu_quota() -> None:
    """Lower the threads of torch and NumPy to the CPU quota, once, unless the user chose a number.

    Both libraries count the host's cores, and threads beyond the quota only stall each other.
    ONNX Runtime and the service take their number of threads from torch.
    """
    if os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS"):
        return
    threads, quota = torch.get_num_threads(), joblib.cpu_count()
    # torch starts with a thread for each core, so another number is from `torch.set_num_threads`.
    if threads <= quota or threads not in (psutil.cpu_count(logical=False), psutil.cpu_count()):
        return
    torch.set_num_threads(quota)
    if not os.environ.get("OPENBLAS_NUM_THREADS"):
        threadpool_limits(quota, user_api="blas")
    os.environ["OMP_NUM_THREADS"] = str(quota)  # For the libraries that are loaded later.
