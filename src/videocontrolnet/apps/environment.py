"""What the command asks of PyTorch, which reads it once, on being imported."""

import os

DEFAULTS = {
    # Threads that spin between operations take many times as long as soon as anything else, such as Blender or our own
    # encoder, wants a core.
    "OMP_WAIT_POLICY": "PASSIVE",
    "THP_MEM_ALLOC_ENABLE": "1",  # on Linux, large tensors take huge pages, and so far fewer page faults
}


def tune_environment() -> None:
    """What the user has set stands."""
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)
