import platform
from collections.abc import Callable
from importlib import metadata
from typing import Annotated

import typer

from jitney import __version__
from jitney.cli.describe import print_table
from jitney_runtime.config.model_yaml import parse_device
from jitney_runtime.core import cores
from jitney_runtime.core.cores import gpu_is_present, gpus_are_hidden
from jitney_runtime.core.errors import DeviceError, JitneyError
from jitney_runtime.devices import discovery
from jitney_runtime.devices.selftest import check_ops

PROBLEM = "PROBLEM"
Check = tuple[str, Callable[[], str]]


def doctor(
    # Not through Settings, so that a mistake in some other variable cannot stop the diagnosis.
    device: Annotated[str, typer.Option(envvar="JITNEY_DEVICE", help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Check the driver, the CUDA libraries, the wheels and the op library, and say how to repair what is wrong."""
    gpu = _wanted_gpu(device)
    basics: list[Check] = [
        ("jitney", lambda: f"{__version__}, Python {platform.python_version()}, {platform.platform()}"),
        ("CPU", _describe_cpu),
        ("onnxruntime", _check_wheels),
        ("op library", lambda: check_ops("cpu")),
    ]
    for_a_gpu: list[Check] = [
        ("NVIDIA driver", discovery.check_driver),
        ("CUDA provider", discovery.check_provider),
        ("CUDA libraries", discovery.check_libraries),
    ]
    rows = [_run(check, PROBLEM) for check in basics]
    rows += [_run(check, "needed only for a GPU" if gpu is None else PROBLEM) for check in for_a_gpu]
    if gpu is not None:
        on_the_gpu: list[Check] = [
            ("GPUs", lambda: discovery.check_gpus(gpu)),
            ("ops on the GPU", lambda: check_ops(f"cuda:{gpu}")),
        ]
        for check in on_the_gpu:
            if not _has_problem(rows):  # else it would only repeat that problem
                rows.append(_run(check, PROBLEM))
    print_table(("check", "result", "detail"), [[[cell] for cell in row] for row in rows])
    if _has_problem(rows):
        if gpu is not None:
            print(f"Models cannot run on cuda:{gpu} until that is repaired. To run without it, pass --device cpu.")
        raise typer.Exit(1)
    print(_why_the_cpu(device) if gpu is None else f"Models will run on cuda:{gpu}.")


def _wanted_gpu(device: str) -> int | None:
    try:
        kind, _, number = parse_device(device).partition(":")
    except ValueError as error:
        raise JitneyError(f"device: {error} (from --device or JITNEY_DEVICE)") from error
    if kind == "cuda" or (kind == "auto" and gpu_is_present()):
        return int(number or 0)
    return None


def _run(check: Check, if_it_fails: str) -> tuple[str, str, str]:
    name, describe = check
    try:
        return name, "ok", describe()
    except JitneyError as error:
        return name, if_it_fails, str(error)


def _has_problem(rows: list[tuple[str, str, str]]) -> bool:
    return any(result == PROBLEM for _, result, _ in rows)


def _why_the_cpu(device: str) -> str:
    if parse_device(device) != "auto":
        return "Models will run on the CPU, as asked."
    no_gpu = "CUDA_VISIBLE_DEVICES hides every GPU" if gpus_are_hidden() else "There is no NVIDIA GPU here"
    return f"{no_gpu}, so models will run on the CPU."


def _describe_cpu() -> str:
    quota = cores.cpu_quota()
    limit = "no cgroup quota" if quota is None else f"a cgroup quota of {quota:g}"
    return f"{cores.usable_cores()} usable cores ({limit}), {cores.free_memory() / 2**30:.1f} GiB of memory free"


def _check_wheels() -> str:
    wheels = [f"{name} {metadata.version(name)}" for name in set(metadata.packages_distributions()["onnxruntime"])]
    if len(wheels) > 1:
        raise DeviceError(f"{' and '.join(sorted(wheels))} are both installed; {discovery.INSTALL_GPU_WHEEL}")
    return wheels[0]
