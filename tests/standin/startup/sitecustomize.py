"""Each Python process on the stand-in runs this as it starts, so the product needs no hook for tests."""

import os
from pathlib import Path

if "STANDIN_OP_LIBRARY" in os.environ:
    import jitney_ops

    jitney_ops.library_path = lambda: Path(os.environ["STANDIN_OP_LIBRARY"])
