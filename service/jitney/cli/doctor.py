import platform
from collections.abc import Callable
from importlib import metadata

import typer

from jitney import __version__
from jitney.cli.describe import print_table
from jitney_runtime.devices import cores, discovery
from jitney_runtime.devices.selftest import check_ops
from jitney_runtime.errors import DeviceError, JitneyError


def doctor() -> None:
    """Check the driver, the CUDA libraries, the wheels and the op library, and say how to repair what is wrong."""
    has_gpu = discovery.gpu_is_present()
    checks: list[tuple[str, Callable[[], str], bool]] = [
        ("jitney", lambda: f"{__version__}, Python {platform.python_version()}, {platform.platform()}", True),
        ("CPU", _describe_cpu, True),
        ("onnxruntime", _check_wheels, True),
        ("op library", lambda: check_ops("cpu"), True),
        ("NVIDIA driver", discovery.check_driver, has_gpu),
        ("CUDA provider", discovery.check_provider, has_gpu),
        ("CUDA libraries", discovery.check_libraries, has_gpu),
    ]
    if has_gpu:
        checks += [("GPUs", discovery.check_gpus, True), ("ops on the GPU", lambda: check_ops("cuda"), True)]
    rows = []
    for name, check, is_needed in checks:
        try:
            rows.append([[name], ["ok"], [check()]])
        except JitneyError as error:
            rows.append([[name], ["PROBLEM" if is_needed else "needed only for a GPU"], [str(error)]])
    print_table(("check", "result", "detail"), rows)
    if any(result == ["PROBLEM"] for _, result, _ in rows):
        raise typer.Exit(1)
    no_gpu = "CUDA_VISIBLE_DEVICES hides every GPU" if discovery.gpus_are_hidden() else "There is no NVIDIA GPU here"
    print("Models will run on cuda:0." if has_gpu else f"{no_gpu}, so models will run on the CPU.")


def _describe_cpu() -> str:
    quota = cores.cpu_quota()
    limit = "no cgroup quota" if quota is None else f"a cgroup quota of {quota:g}"
    return f"{cores.usable_cores()} usable cores ({limit}), {cores.free_memory() / 2**30:.1f} GiB of memory free"


def _check_wheels() -> str:
    wheels = [f"{name} {metadata.version(name)}" for name in set(metadata.packages_distributions()["onnxruntime"])]
    if len(wheels) > 1:
        raise DeviceError(f"{' and '.join(sorted(wheels))} are both installed; {discovery.INSTALL_GPU_WHEEL}")
    return wheels[0]
