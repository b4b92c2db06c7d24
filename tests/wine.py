"""Under Wine, an exception within PyTorch's own code corrupts the heap. Comparing a tensor with `approx` raises one."""

import ctypes
import sys

import pytest

raises_within_torch = pytest.mark.skipif(
    sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version"), reason="it would crash Wine"
)
