"""The web page: for one person, on this computer."""

import os
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path

from videocontrolnet.errors import SettingsError, VcnError


def serve(shot: Path | None, out: Path, port: int | None, browser: bool, announce: Callable[[str], None]) -> None:
    """Serve the page until Ctrl-C. `announce` is given its address."""
    if not find_spec("gradio"):
        raise VcnError('vcn ui needs Gradio. Install the extra ui: pip install ".[ui]" in the folder of the project.')
    with tempfile.TemporaryDirectory(prefix="vcn-page-", ignore_cleanup_errors=True) as served:
        # Gradio serves all of its cache, which by default it shares with every other Gradio program. Its other
        # variables can share the page, or open more folders to it.
        for name in [name for name in os.environ if name.startswith("GRADIO_")]:
            del os.environ[name]
        os.environ.update(GRADIO_TEMP_DIR=served, GRADIO_ANALYTICS_ENABLED="False")
        from videocontrolnet.apps.page.guard import LOCAL_ONLY
        from videocontrolnet.apps.page.layout import STYLE, Page
        from videocontrolnet.apps.page.studio import Studio

        studio = Studio(out.expanduser(), Path(served))
        with closing(Page(studio, shot).blocks) as blocks, closing(studio), suppress(KeyboardInterrupt):
            try:
                _, address, _ = blocks.launch(
                    server_port=port, inbrowser=browser, prevent_thread_lock=True, quiet=True, **LOCAL_ONLY, **STYLE
                )
            except OSError as error:
                raise SettingsError(f"Cannot listen on port {port or 7860}; give another with --port.") from error
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the served copies are removed
            announce(address)
            while True:
                time.sleep(1)
