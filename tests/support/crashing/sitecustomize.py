"""With this folder on PYTHONPATH, a process dies as it loads a model whose folder has a file named `crash`."""

import signal
import sys
import traceback
from pathlib import Path


def crash_if_marked(event, arguments):
    if event == "open" and str(arguments[0]).endswith("model.onnx") and Path(arguments[0]).with_name("crash").exists():
        callers = [frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(sys._getframe())]
        if "jitney_runtime.repository.attempts" in callers:
            signal.raise_signal(signal.SIGSEGV)


sys.addaudithook(crash_if_marked)
