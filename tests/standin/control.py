"""Puts a child process on the stand-in, and watches and disturbs it from outside."""

import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.standin import build
from tests.standin.counts import Counts, counting
from tests.support.outside import ROOT

SETTINGS = ("zeros", "gpus", "mb", "sm", "capture_ms", "wait_ms", "driver_version", "init_status")


def library_environment(ops):
    """The variables that make a Python process load the stand-in, and with `ops` the op library built for it."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("the stand-in is for Linux on x86-64")
    environment = {"ORT_DISABLE_TELEMETRY": "1", "LD_LIBRARY_PATH": _in_front("LD_LIBRARY_PATH", build.libraries())}
    if ops:
        environment["STANDIN_OP_LIBRARY"] = str(build.op_library())
    return environment | {"PYTHONPATH": _in_front("PYTHONPATH", Path(__file__).with_name("startup"), ROOT)}


class Standin:
    """The GPUs of one child process. Each of `settings` is a STANDIN_* variable, in lower case."""

    def __init__(self, folder, ops=True, **settings):
        if unknown := settings.keys() - SETTINGS:
            raise TypeError(f"{sorted(unknown)} are not among the stand-in's settings, {SETTINGS}")
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        self.environment = {
            **library_environment(ops),
            **{f"STANDIN_{name.upper()}": str(int(value)) for name, value in settings.items()},
            "STANDIN_ASK": str(self._folder / "ask"),
            "STANDIN_POISON_FILE": str(self._folder / "poison"),
            "STANDIN_MB_FILE": str(self._folder / "mb"),
            "STANDIN_VIOLATIONS_FILE": str(self._folder / "violations"),
        }

    def run(self, *arguments):
        """Runs Python with these arguments to its end, and gives the CompletedProcess."""
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=os.environ | self.environment, capture_output=True, text=True, timeout=120)

    def counts(self, restart_peaks=False):
        """Everything since the process began. It must be running, and have called CUDA."""
        self._write("ask", "restart peaks" if restart_peaks else "")
        deadline = time.monotonic() + 30
        while (self._folder / "ask").exists():
            assert time.monotonic() < deadline, "no process on this stand-in answers: it has ended, or never used CUDA"
            time.sleep(0.002)
        return Counts.parse((self._folder / "ask.json").read_text())

    def counting(self):
        return counting(self.counts)

    def violations(self):
        """A line for each rule broken so far, also once the process has ended."""
        log = self._folder / "violations"
        return log.read_text().splitlines() if log.exists() else []

    def set_memory(self, megabytes):
        """Resize each GPU. What is allocated stays, so 0 makes every new allocation fail. None restores the size."""
        self._write("mb", "" if megabytes is None else str(int(megabytes)))

    def lose_device(self):
        """From now on every call that needs a context fails with error 700, on every GPU."""
        self._write("poison", "")

    def restore_device(self):
        """For processes that start from now on."""
        (self._folder / "poison").unlink()

    def _write(self, name, text):
        # The process must never see half a file.
        draft = self._folder / f"{name}.draft"
        draft.write_text(text)
        draft.rename(self._folder / name)


def _in_front(variable, *folders):
    inherited = [os.environ[variable]] if os.environ.get(variable) else []
    return os.pathsep.join([*map(str, folders), *inherited])
