"""`jitney`, with faults injected into its runners. The first value of the input x chooses the fault."""

import os
import sys
import time

from jitney.cli import main
from jitney_runtime.core.errors import DeviceError
from jitney_runtime.devices.device import Cpu
from jitney_runtime.devices.runners import PlainRunner
from jitney_runtime.devices.sessions import run_error

SLOW, NO_MEMORY_OVER_4_ROWS, NO_MEMORY, CUDA_ONCE, CUDA_FOR_GOOD, DIE, HANG = range(-101, -108, -1)


def lost(_):
    raise DeviceError("the CUDA driver reports CUDA_ERROR_ILLEGAL_ADDRESS")


def run(self, inputs, real_run=PlainRunner.run):
    marks = set(inputs["x"][:, 0].tolist())
    if marks & {SLOW, CUDA_FOR_GOOD, DIE}:
        self.device.call(lambda: time.sleep(0.4))
    if NO_MEMORY in marks or (NO_MEMORY_OVER_4_ROWS in marks and len(inputs["x"]) > 4):
        raise run_error(RuntimeError("BFCArena: Failed to allocate memory for requested buffer"), self.device)
    if CUDA_FOR_GOOD in marks:
        Cpu.check = lost
    if marks & {CUDA_ONCE, CUDA_FOR_GOOD}:
        raise run_error(RuntimeError("CUDA failure 700: an illegal memory access"), self.device)
    if DIE in marks:
        sys.exit()
    if HANG in marks:
        time.sleep(600)
    return real_run(self, inputs)


if __name__ == "__main__":
    os.environ["JITNEY_WORKERS"] = "0"  # a child would have no faults
    PlainRunner.run = run
    main()
