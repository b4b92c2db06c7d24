"""Files to a Shot. A layout's reader gives the passes that its files hold, and `derived` makes the rest."""

from videocontrolnet.readers.derive.completion import complete
from videocontrolnet.readers.opening import open_shot

__all__ = ["complete", "open_shot"]
