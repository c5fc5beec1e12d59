"""torch.export programs, through torch.onnx."""

import zipfile
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .job import Job, run
from .samples import Array, Input, Refusal, Trial


def export(job: Job) -> None:
    if not zipfile.is_zipfile(job.source):
        raise Refusal("it is not an archive from torch.export.save, or is cut short")
    with job.source.open("rb") as file:
        program = torch.export.load(file)
    placeholders = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    # An argument that was a plain number or flag is a constant of the program, and is listed by its value.
    arguments = list(program.graph_signature.user_inputs)
    names = [each for each in arguments if isinstance(placeholders.get(each), torch.Tensor)]
    module = program.module()

    def answer(arrays: list[Array]) -> list[Array]:
        tensors = dict(zip(names, map(torch.from_numpy, arrays), strict=True))
        args, kwargs = pytree.tree_unflatten([tensors.get(each, each) for each in arguments], program.call_spec.in_spec)
        with torch.no_grad():
            outputs = pytree.tree_leaves(module(*args, **kwargs))
        return [each.detach().numpy() for each in outputs if each is not None]

    job.record([_input(name, placeholders[name], program.range_constraints) for name in names], answer)
    torch.onnx.export(program, verbose=False).save(job.onnx_file)


def _input(name: str, placeholder: Any, ranges: dict[Any, Any]) -> Input:
    dtype = torch.empty(0, dtype=placeholder.dtype).numpy().dtype
    shape = tuple(size if isinstance(size, int) else None for size in placeholder.shape)
    return Input(name, dtype, shape, partial(_draw, name, dtype, placeholder, ranges))


def _draw(name: str, dtype: Any, placeholder: Any, ranges: dict[Any, Any], trial: Trial) -> Array:
    """Sizes are expressions in symbols, which inputs share, and which each have a range."""

    def size_of(axis: int, size: Any) -> int:
        if isinstance(size, int):
            return size
        expression, wanted = size.node.expr, trial.size(axis, placeholder.ndim)
        chosen = {
            symbol: trial.sizes.setdefault(
                str(symbol), int(min(max(wanted, ranges[symbol].lower), ranges[symbol].upper))
            )
            for symbol in expression.free_symbols
        }
        return int(expression.subs(chosen))

    return trial.values(name, dtype, [size_of(*each) for each in enumerate(placeholder.shape)])


if __name__ == "__main__":
    run(export)
