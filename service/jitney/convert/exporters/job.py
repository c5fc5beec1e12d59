"""What every exporter is given, and what it leaves in the workspace.

model/      model.onnx, and the files that describe it
cases/N/    inputs.npz and the framework's own outputs.npz, in the order of the graph's inputs and outputs
error.txt   why it failed
needs.txt   the requirements with which it should be run again, one a line
"""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .samples import INTEGER_LIMITS, Array, Input, Refusal, example_cases, random_cases

LONGEST_MESSAGE = 1500

Answer = Callable[[list[Array]], Sequence[Any]]


@dataclass(frozen=True)
class Job:
    source: Path
    workspace: Path
    examples: list[Path]

    @property
    def folder(self) -> Path:
        return self.workspace / "model"

    @property
    def onnx_file(self) -> Path:
        return self.folder / "model.onnx"

    def record(self, inputs: Sequence[Input], answer: Answer) -> list[list[Array]]:
        """Save what the framework answers for the examples, or else for random inputs. Returns those inputs."""
        if self.examples:
            return self._save(example_cases(inputs, self.examples), answer)
        for limit in INTEGER_LIMITS:
            try:
                return self._save(random_cases(inputs, limit), answer)
            except Refusal:
                raise
            except Exception as error:
                failure = error
        names = ", ".join(f'"{each.name}"' for each in inputs)
        raise Refusal(f"it fails on random inputs; give real values of {names} with --example. {describe(failure)}")

    def ask_for(self, requirement: str) -> bool:
        """False if an earlier run asked too. Then it is installed, or the user chose another version."""
        needs = self.workspace / "needs.txt"
        asked = needs.read_text("utf-8").splitlines() if needs.exists() else []
        needs.write_text("\n".join(dict.fromkeys([*asked, requirement])), "utf-8")
        return requirement not in asked

    def _save(self, cases: list[list[Array]], answer: Answer) -> list[list[Array]]:
        for number, inputs in enumerate(cases):
            folder = self.workspace / "cases" / str(number)
            folder.mkdir(parents=True, exist_ok=True)
            np.savez(folder / "inputs.npz", *map(_plain, inputs))
            # Copies, because a model may write into its inputs.
            np.savez(folder / "outputs.npz", *map(_plain, answer([array.copy() for array in inputs])))
        return cases


def write_labels(folder: Path, labels: Iterable[object]) -> None:
    """Left out if a label could not be read back from a line of its own."""
    lines = [str(label) for label in labels]
    if lines and all(line.strip() and len(line.splitlines()) == 1 for line in lines):
        (folder / "labels.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8")


def _plain(value: Any) -> Array:
    """Text as NumPy's own type, which needs no pickle."""
    array = np.asarray(value)
    return np.array(array.tolist()) if array.dtype == object else array


def describe(error: BaseException) -> str:
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip()
    half = LONGEST_MESSAGE // 2
    return f"{type(error).__name__}: {text if len(text) <= LONGEST_MESSAGE else f'{text[:half]} ... {text[-half:]}'}"


def run(export: Callable[[Job], None]) -> None:
    source, workspace, *examples = map(Path, sys.argv[1:])
    job = Job(source, workspace, examples)
    job.folder.mkdir(exist_ok=True)
    try:
        export(job)
        return
    except Refusal as error:
        reason = str(error)
    except ModuleNotFoundError as error:
        reason = f"it needs the module {error.name}; add its package with --with, or its folder to PYTHONPATH"
    except Exception as error:
        reason = describe(error)
    (workspace / "error.txt").write_text(reason, "utf-8", errors="replace")
    sys.exit(1)
