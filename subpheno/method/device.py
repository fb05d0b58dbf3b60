"""Where torch runs, and the settings under which it gives the same result every time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def n_gpus() -> int:
    """How many GPUs can be used. One whose driver is too old is listed, but is not available."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


@contextmanager
def deterministic(restore_rng: bool = True) -> Iterator[None]:
    """Run torch on one thread, whose sums round alike on any machine, then restore its state."""
    n_threads = torch.get_num_threads()
    if n_gpus():  # cuDNN's LSTM needs this to give the same result twice
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.set_num_threads(1)
    try:
        cudnn_flags = torch.backends.cudnn.flags(
            enabled=True, benchmark=False, deterministic=True, allow_tf32=False
        )
        with torch.random.fork_rng(range(n_gpus()), enabled=restore_rng), cudnn_flags:
            yield
    finally:
        torch.set_num_threads(n_threads)
