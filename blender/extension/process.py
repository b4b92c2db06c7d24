"""A child process that reports as `vcn --progress json` does, watched without ever waiting on it."""

import json
import subprocess
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

KEPT_LINES = 8


class Process:
    """Its stderr goes to `log`, which is read as it grows. Files, unlike pipes, neither block nor fill."""

    def __init__(self, command: Sequence[str], log: Path, environment: Mapping[str, str]) -> None:
        self.stage, self.share = "Starting", 0.0
        self.messages: deque[str] = deque(maxlen=KEPT_LINES)
        self._log, self._read = log, 0
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        with log.open("wb") as errors:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=errors,
                env=environment,
                cwd=log.parent,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )

    def poll(self) -> int | None:
        """Take in what it has reported since the last call. Its exit status, once it has ended."""
        status = self._child.poll()
        with self._log.open("rb") as log:
            log.seek(self._read)
            for line in log:
                if line.endswith(b"\n") or status is not None:
                    self._read += len(line)
                    self._take(line.decode(errors="replace").strip())
        return status

    def close(self) -> str:
        """End it if it still runs. What it wrote to stdout."""
        self._child.kill()
        self._child.wait()
        with self._output as output:
            output.seek(0)
            return output.read().decode(errors="replace")

    def _take(self, line: str) -> None:
        if line.startswith('{"stage"') and line.endswith("}"):
            progress = json.loads(line)
            self.stage, self.share = progress["stage"], progress["done"] / (progress["total"] or 1)
        elif line:
            self.messages.append(line)
