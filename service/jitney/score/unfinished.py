"""OUTPUT.unfinished, the folder that holds a run's work until OUTPUT is whole.

Rows are appended to one file, as JSON lines. The state says how much of it counts, and is replaced in one step.
"""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from jitney.score.rows import Form
from jitney.score.witness import Witness
from jitney_runtime.core.errors import JitneyError

SUFFIX = ".unfinished"
_FILES = ROWS, TABLE, NEXT_STATE, STATE, LOCK = "rows.part", "table.part", "state.part", "state.json", "jitney.lock"


class CannotResumeError(JitneyError):
    """The saved rows are of no use to this command."""


class Done(NamedTuple):
    rows: int = 0
    nbytes: int = 0
    bad_rows: int = 0
    first_error: str = ""


class State(msgspec.Struct):
    facts: dict[str, Any]  # that must not change between attempts, by their names in a message
    form: Form
    done: Done = Done()
    witnesses: list[Witness] = []
    result: tuple[int, int] | None = None  # the size and time of the whole file, once it is about to become OUTPUT


class Unfinished:
    def __init__(self, output: Path) -> None:
        self.output = output
        self.folder = output.with_name(output.name + SUFFIX)
        self.rows, self.table = self.folder / ROWS, self.folder / TABLE

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other runs out. A run that has saved nothing leaves nothing."""
        if os.path.lexists(self.folder) and not (self.folder.is_dir() and self._names() <= set(_FILES)):
            raise JitneyError(f"{self.folder} is in the way, and is not jitney's unfinished work; move it")
        self.folder.mkdir(exist_ok=True)
        with (self.folder / LOCK).open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The run that held it may have just removed it.
                if not os.path.samestat(os.fstat(lock.fileno()), (self.folder / LOCK).stat()):
                    raise FileNotFoundError
            except (BlockingIOError, FileNotFoundError):
                raise JitneyError(f"another `jitney predict` is writing {self.output}; wait for it to end") from None
            try:
                yield
            finally:
                if not self.has_state:
                    self.remove()

    @property
    def has_state(self) -> bool:
        return (self.folder / STATE).exists()

    def load(self) -> State | None:
        if not self.has_state:
            return None
        try:
            return msgspec.json.decode((self.folder / STATE).read_bytes(), type=State)
        except msgspec.DecodeError as error:
            raise self.refusal(f"its state cannot be read ({error})") from error

    def save(self, state: State) -> None:
        """The rows that it counts have been written. They reach the disk first."""
        if self.rows.exists():
            _sync(self.rows)
        (self.folder / NEXT_STATE).write_bytes(msgspec.json.encode(state))
        _sync(self.folder / NEXT_STATE)
        (self.folder / NEXT_STATE).replace(self.folder / STATE)

    def cut_to(self, done: Done) -> None:
        self.rows.touch()
        if self.rows.stat().st_size < done.nbytes:
            raise self.refusal("some of its rows are gone")
        os.truncate(self.rows, done.nbytes)

    def publish(self, whole: Path, state: State) -> None:
        _sync(whole)
        state.result = _size_and_time(whole)
        self.save(state)
        try:
            os.link(whole, self.output)  # unlike a rename, it replaces nothing
        except OSError as error:
            if os.path.lexists(self.output):
                raise self.in_the_way() from None
            if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS):
                raise
            whole.rename(self.output)  # the file system has no links
        with suppress(OSError):  # not every file system can
            _sync(self.output.parent)

    def is_published(self, state: State | None) -> bool:
        return state is not None and self.output.exists() and state.result == _size_and_time(self.output)

    def remove(self) -> None:
        for name in _FILES:
            (self.folder / name).unlink(missing_ok=True)
        with suppress(OSError):  # another run has just come
            self.folder.rmdir()

    def in_the_way(self) -> JitneyError:
        return JitneyError(f"{self.output} already exists, and is never overwritten; remove it or choose another name")

    def refusal(self, why: str) -> JitneyError:
        return CannotResumeError(f"cannot go on with {self.output}, since {why}; to start again, remove {self.folder}")

    def _names(self) -> set[str]:
        return {each.name for each in self.folder.iterdir() if not each.name.startswith(".")}


def _size_and_time(path: Path) -> tuple[int, int]:
    found = path.stat()
    return found.st_size, found.st_mtime_ns


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
