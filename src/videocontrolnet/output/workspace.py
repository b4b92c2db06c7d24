"""The folder that holds a run's unfinished work, and the lock that keeps other runs out of its output."""

import os
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from videocontrolnet.errors import OutputError
from videocontrolnet.output.files import PARTIAL, delete, patiently, writing
from videocontrolnet.output.record import Record


class Workspace:
    """Each rank holds a lock of its own, so the output stays taken while any of them lives."""

    def __init__(self, folder: Path, output: Path) -> None:
        self.folder, self._output = folder, output
        self.record_file, self.store, self.spool = folder / "run.json", folder / "store", folder / "spool"
        self._lock: FileLock | None = None
        self._made: list[Path] = []

    def take(self) -> None:
        """As rank 0."""
        names = [path.name for path in self.folder.glob("*")]
        ours = not names or any(name.startswith("lock-") for name in names) or Record.read(self.record_file)
        if self.folder.is_symlink() or self.folder.is_file() or not ours:
            raise OutputError(f"{self.folder} is in the way of the run's working files; rename it, or the output.")
        self._made = [folder for folder in self.folder.parents if not folder.exists()]
        with writing(self._output):
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock = self._acquire(self.folder / "lock-0")
            for other in self.folder.glob("lock-[1-9]*"):
                self._acquire(other).release()
                other.unlink(missing_ok=True)
            for file in (*self.folder.glob(f"*{PARTIAL}"), *self.folder.glob(f"*/*{PARTIAL}")):
                delete(file)

    def join(self, rank: int) -> None:
        """As another rank, once rank 0 has taken it."""
        if not (self.folder / "lock-0").exists():
            raise OutputError(f"Rank {rank} cannot see {self._output}; write to a folder that all the machines share.")
        with writing(self._output):
            self._lock = self._acquire(self.folder / f"lock-{rank}")

    def has_work(self) -> bool:
        return any(file.suffix != PARTIAL for folder in (self.store, self.spool) for file in folder.glob("*"))

    def clear(self) -> None:
        """The record goes last, so that work is never left without it."""
        for folder in (self.store, self.spool):
            if folder.exists():
                patiently(partial(shutil.rmtree, folder))
        delete(self.record_file)

    def leave(self, tidy: bool = False) -> None:
        """Unlock. With `tidy`, a workspace that holds no record goes, with the empty folders that were made for it."""
        if self._lock is None:
            return
        gone = tidy and not self.record_file.exists()
        if gone:
            self._unlink_locks()  # while it is held, so that it is never another run's lock that goes
        self._lock.release()
        self._lock = None
        if gone:
            if os.name == "nt":  # where an open file cannot be deleted
                self._unlink_locks()
            with suppress(OSError):
                for folder in (self.folder, *self._made):
                    folder.rmdir()

    def _unlink_locks(self) -> None:
        for file in self.folder.glob("lock-*"):
            with suppress(OSError):
                file.unlink()

    def _acquire(self, file: Path) -> FileLock:
        lock = FileLock(file, timeout=0, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            raise OutputError(
                f"Another run is writing {self._output}; wait for it, or choose another output."
            ) from None
        return lock
