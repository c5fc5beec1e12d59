import contextlib
import re
import subprocess

import numpy as np

from tests.support.servers import JITNEY, serving


def run_convert(*arguments):
    return subprocess.run([*JITNEY, "convert", *map(str, arguments)], capture_output=True, text=True, timeout=900)


def convert(source, destination, *flags):
    result = run_convert(source, destination, *flags)
    assert result.returncode == 0, result.stderr
    return result


def refusal(source, parent, *flags):
    """The message. Nothing may be left in `parent`."""
    before = set(parent.iterdir())
    result = run_convert(source, parent / "refused", *flags)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
    assert set(parent.iterdir()) == before
    return result.stderr


def saved_answers(folder, name):
    with np.load(folder / f"{name}.inputs.npz") as inputs, np.load(folder / f"{name}.outputs.npz") as outputs:
        texts = {name: array.astype(object) for name, array in inputs.items() if array.dtype.kind == "U"}
        return dict(inputs) | texts, list(outputs.values())


@contextlib.contextmanager
def serving_same_answers(folder, inputs, expected):
    """Serves a converted model, and requires the answers that its framework gave."""
    with serving(folder) as server:
        answers = list(server.infer(folder.name, inputs, binary=True).values())
        for answer, wanted in zip(answers, expected, strict=True):
            if wanted.dtype.kind != "f":
                assert answer.tolist() == wanted.tolist()
                continue
            allowed = 1e-4 * np.abs(wanted).max()
            np.testing.assert_allclose(answer, wanted, rtol=0, atol=allowed, equal_nan=False)
            # A model that ignored its input must not pass.
            assert len(wanted) == 1 or np.abs(wanted - wanted[0]).max() > 100 * allowed
        yield server


def verdict(server):
    """From the start-up table."""
    (found,) = re.findall(r"│ (proved|tested|not batched)", server.stdout)
    return found


def converted_and_served(folder, file, parent, *flags):
    """`file` is one that a maker saved in `folder`, with its answers."""
    name = file.partition(".")[0]
    convert(folder / file, parent / name, *flags)
    return serving_same_answers(parent / name, *saved_answers(folder, name))
