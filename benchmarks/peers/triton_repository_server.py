"""Becomes the tritonserver that nvidia-pytriton bundles, which has only the Python backend.

PyTriton's own API would add a proxy process to every request, so the Python backend runs the models directly.
Arguments: REPOSITORY EMPTY_FOLDER, then tritonserver's own flags.
"""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

TRITON = Path(sysconfig.get_path("purelib"), "pytriton", "tritonserver")
STUB = TRITON / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub"


def become_triton(repository: Path, scratch: Path, flags: list[str]) -> None:
    shutil.copytree(TRITON / "backends", scratch / "backends", copy_function=os.symlink)
    (scratch / "backends" / "python" / STUB.name).symlink_to(STUB)
    # The stub embeds Python: it finds this venv through PATH, and libpython through the loader.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    os.environ["LD_LIBRARY_PATH"] = sysconfig.get_config_var("LIBDIR")
    binary = str(TRITON / "bin" / "tritonserver")
    folders = [f"--model-repository={repository}", f"--backend-directory={scratch / 'backends'}"]
    os.execv(binary, [binary, *folders, *flags])


if __name__ == "__main__":
    become_triton(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
