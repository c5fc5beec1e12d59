"""Builds a .cu file for the host and calls its launcher in a process of its own."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
CSRC = HERE.parents[2] / "cuda_ops" / "csrc"

# Mode -> schedule and sanitizers.
MODES = {
    "forward": ("forward", ""),
    "backward": ("backward", ""),
    "tsan": ("threads", "thread"),
    "asan": ("threads", "address,undefined"),
}
# A race makes TSan slow to finish, and LeakSanitizer cannot run in every container.
SANITIZER_OPTIONS = {"TSAN_OPTIONS": "halt_on_error=1", "ASAN_OPTIONS": "detect_leaks=0"}
# An empty array reaches the launcher as a null pointer.
NULL = np.empty(0)


class KernelFaultError(Exception):
    """The emulator or a sanitizer stopped the kernel."""


class Emulator:
    def __init__(self, folder):
        self._folder = folder
        self._programs = {}

    def run(self, mode, case):
        """The outputs of a `Case`, from the kernel.cu of its op."""
        op = case.launcher.removeprefix("jitney_").removesuffix("_cuda")
        inputs = [*case.inputs.values(), *[NULL] * case.absent_inputs]
        arrays = [*inputs, *case.blank_outputs()]
        return self.call(mode, CSRC / op / "kernel.cu", case.launcher, arrays, case.settings)[len(inputs) :]

    def call(self, mode, source, launcher, arrays, settings):
        """What `arrays` hold after the call. Each keeps its alignment, up to 16 bytes."""
        schedule, sanitizers = MODES[mode]
        command = [self._build(source, launcher, sanitizers), schedule]
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            files = [(array, Path(folder, str(index))) for index, array in enumerate(arrays)]
            for array, path in files:
                array.tofile(path)
                command.append(f"{array.ctypes.data % 16}:{path}")
            command += map(str, settings)
            result = subprocess.run(command, capture_output=True, text=True, env=SANITIZER_OPTIONS, timeout=120)
            if result.returncode != 0:
                raise KernelFaultError(result.stderr or f"exit status {result.returncode}")
            return [np.fromfile(path, array.dtype).reshape(array.shape) for array, path in files]

    def _build(self, source, launcher, sanitizers):
        key = source, launcher, sanitizers
        if key not in self._programs:
            program = self._folder / f"{launcher}-{len(self._programs)}"
            # Unoptimised, so that every access in the source is made.
            flags = ["-std=c++17", "-O0", "-g1", "-pthread", f"-I{HERE}", f"-I{CSRC}"]
            if sanitizers:
                flags += [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
            flags += [f'-DSOURCE="{source}"', f"-DLAUNCHER={launcher}"]
            subprocess.run(["c++", *flags, HERE / "main.cpp", HERE / "scheduler.cpp", "-o", program], check=True)
            self._programs[key] = program
        return self._programs[key]
