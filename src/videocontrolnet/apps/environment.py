"""What the command asks of PyTorch, which reads it once, on being imported."""

import os

DEFAULTS = {
    # GNU OpenMP's idle threads spin 300,000 times, which makes a run many times slower as soon as anything else
    # wants a core. With no spinning at all, waking them costs half as much again as the work.
    "GOMP_SPINCOUNT": "2000",
    "THP_MEM_ALLOC_ENABLE": "1",  # on Linux, large tensors take huge pages, and so far fewer page faults
}


def tune_environment() -> None:
    """What the user has set stands."""
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)
