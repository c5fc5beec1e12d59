"""Attaches the steps that follow a transformer in Sentence Transformers: Pooling, Dense, LayerNorm and Normalize."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

import jitney_ops
from jitney_runtime.core.datatypes import Array
from jitney_runtime.core.errors import LoadError
from jitney_runtime.core.signature import TensorSpec
from jitney_runtime.core.tasks.texts import POOLING_MASK
from jitney_runtime.graph.editor import Editor
from jitney_runtime.tasks.context import Context
from jitney_runtime.tasks.fields import RefusedError, Stated, UnreadableError
from jitney_runtime.tasks.sentence_files import Step, read_stated, torch_activation

# The library's name for each mode, its older switch, and ours; in the order that several switches are joined in.
_MODES = (
    ("cls", "cls_token", "first"),
    ("max", "max_tokens", "max"),
    ("mean", "mean_tokens", "mean"),
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens", "mean_sqrt_len"),
    ("weightedmean", "weightedmean_tokens", "weighted_mean"),
    ("lasttoken", "lasttoken", "last"),
)
_OF_POOLING = (
    "pooling_mode",
    "include_prompt",
    "*embedding_dimension",
    *(f"pooling_mode_{old}" for _, old, _ in _MODES),
)
_ROUTING = ("module_input_name", "module_output_name")
_OF_DENSE = ("in_features", "out_features", "bias", "activation_function", "use_residual", *_ROUTING)
_WEIGHT_TYPES = {
    "F64": TensorProto.DOUBLE,
    "F32": TensorProto.FLOAT,
    "F16": TensorProto.FLOAT16,
    "BF16": TensorProto.BFLOAT16,
}
_WHOLE = "export the whole pipeline, with the output sentence_embedding"


def stated_modes(context: Context, stated: Stated) -> list[str]:
    """Those of a Pooling step's file. Their vectors are joined end to end."""
    stated.account_for(context.findings, _OF_POOLING)
    named = stated.fields.get("pooling_mode")
    if named is None:
        return [ours for _, old, ours in _MODES if stated.fields.get(f"pooling_mode_{old}")] or ["mean"]
    known = {name: ours for *names, ours in _MODES for name in names}
    names = named if isinstance(named, list) and named else [named]
    if not all(isinstance(name, str) and name in known for name in names):
        raise stated.refusal("pooling_mode", "which jitney does not know; set text.pooling")
    return [known[name] for name in names]


class Builder:
    """Adds to a copy of the model's graph. All after the pooling itself is in FP32."""

    def __init__(self, context: Context) -> None:
        self.editor, self._context = Editor(context.graph), context
        opsets = context.graph.proto.opset_import
        self._opset = max((each.version for each in opsets if each.domain in ("", "ai.onnx")), default=0)

    def pool(self, hidden: TensorSpec, modes: Sequence[str], skips_prompt: bool) -> str:
        op = self.editor.op
        if "attention_mask" in self._context.signature.inputs:
            tokens = op("Cast", "attention_mask", to=TensorProto.INT64)
        elif (self._context.signature.inputs["input_ids"].shape or ())[1] > 0:
            raise LoadError("a graph of fixed length needs an attention_mask input, to hide the padding")
        else:
            # Of its own, to leave out what model.yaml's padding may add.
            tokens = self._add_mask("attention_mask")
        mask = self._add_mask(POOLING_MASK) if skips_prompt else tokens
        is_plain = set(modes) <= {"mean", "first", "last"}
        kind = TensorProto.FLOAT16 if hidden.datatype.name == "FP16" and is_plain else TensorProto.FLOAT
        states = op("Cast", hidden.name, to=kind)
        vectors = [self._pool(mode, states, mask, tokens) for mode in modes]
        joined = vectors[0] if len(vectors) == 1 else op("Concat", *vectors, axis=1)
        return joined if kind == TensorProto.FLOAT else op("Cast", joined, to=TensorProto.FLOAT)

    def _add_mask(self, name: str) -> str:
        ids = self._context.signature.inputs["input_ids"]
        axes = [size if size > 0 else axis or None for size, axis in zip(ids.shape or (), ids.axis_names, strict=True)]
        return self.editor.add_input(name, TensorProto.INT64, axes, prefix="")

    def _pool(self, mode: str, states: str, mask: str, tokens: str) -> str:
        editor, op = self.editor, self.editor.op

        def pooled(values: str, mode: str = "mean") -> str:
            return editor.add(jitney_ops.masked_pool(values, mask, editor.new_name(), mode=mode))

        def as_column(values: str) -> str:
            return self._along("Unsqueeze", values, 2)

        if mode in ("mean", "first", "last"):
            return pooled(states, mode)
        counted = op("Cast", mask, to=TensorProto.FLOAT)
        if mode == "mean_sqrt_len":
            return op("Mul", pooled(states), op("Sqrt", self._along("ReduceSum", counted, 1)))
        if mode == "max":
            penalty = op("Mul", op("Sub", counted, self._number(1)), self._number(1e30))
            return self._along("ReduceMax", op("Add", states, as_column(penalty)), 1, keepdims=0)
        if self._opset < 11:
            raise RefusedError("the Pooling step", "pooling_mode", "weightedmean", "which needs a graph of opset 11")
        places = as_column(op("CumSum", op("Cast", tokens, to=TensorProto.FLOAT), editor.constant(1)))
        return op("Div", pooled(op("Mul", states, places)), op("Add", pooled(places), self._number(1e-12)))

    def follow(self, vector: str, size: int, steps: Sequence[Step], result: str) -> str:
        """The library's steps pass values by name. This gives the one that is called `result` at the end."""
        values = {"sentence_embedding": (vector, size)}
        for step in steps:
            if step.kind == "Dropout":
                continue
            apply = {"Dense": self._dense, "LayerNorm": self._layer_norm, "Normalize": self._normalize}[step.kind]
            stated = read_stated(self._context, step.folder / "config.json")
            source = stated.get("module_input_name", str) or "sentence_embedding"
            if source not in values:
                raise stated.refusal("module_input_name", f"and jitney applies steps only to a text's vector; {_WHOLE}")
            values[stated.get("module_output_name", str) or source] = apply(*values[source], step, stated)
        if result not in values:
            raise UnreadableError(f"no step of modules.json has the module_output_name {result}")
        return values[result][0]

    def _dense(self, vector: str, size: int, step: Step, stated: Stated) -> tuple[str, int]:
        stated.account_for(self._context.findings, _OF_DENSE)
        op, weight, width = self.editor.op, self._weights(step), stated.get("out_features", int) or 0
        if stated.get("in_features", int) != size:
            raise stated.refusal("in_features", f"and the vector before this Dense step has {size} values")
        activations = self._activations()
        activation = torch_activation(stated, "activation_function", activations, _WHOLE) or "tanh"
        found = op("MatMul", vector, weight("linear.weight", width, size))
        if stated.get("bias", bool) is not False:
            found = op("Add", found, weight("linear.bias", width))
        found = activations[activation](found)
        if stated.get("use_residual", bool):
            kept = vector if width == size else op("MatMul", vector, weight("residual.weight", width, size))
            found = op("Add", found, kept)
        return found, width

    def _layer_norm(self, vector: str, size: int, step: Step, stated: Stated) -> tuple[str, int]:
        stated.account_for(self._context.findings, ("dimension",))
        op, weight = self.editor.op, self._weights(step)
        centred = op("Sub", vector, self._along("ReduceMean", vector, 1))
        variance = self._along("ReduceMean", op("Mul", centred, centred), 1)
        scaled = op("Div", centred, op("Sqrt", op("Add", variance, self._number(1e-5))))
        return op("Add", op("Mul", scaled, weight("norm.weight", size)), weight("norm.bias", size)), size

    def _normalize(self, vector: str, size: int, step: Step, stated: Stated) -> tuple[str, int]:
        stated.account_for(self._context.findings, _ROUTING)
        op = self.editor.op
        return op("Div", vector, op("Add", self._along("ReduceL2", vector, 1), self._number(1e-12))), size

    def _activations(self) -> dict[str, Callable[[str], str]]:
        op, number = self.editor.op, self._number

        def gelu(x: str) -> str:
            return op(
                "Mul", op("Mul", x, number(0.5)), op("Add", op("Erf", op("Div", x, number(math.sqrt(2)))), number(1))
            )

        def between(x: str, middle: float, width: float) -> str:
            share = op("HardSigmoid", x, alpha=1 / width, beta=0.5 - middle / width)
            return op("Add", op("Mul", share, number(width)), number(middle - width / 2))

        plain = ("Tanh", "Sigmoid", "Relu", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign", "Softmax", "LogSoftmax")
        return {name.lower(): partial(op, name) for name in plain} | {
            "none": lambda x: x,
            "celu": partial(op, "Elu"),
            "gelu": gelu,
            "silu": lambda x: op("Mul", x, op("Sigmoid", x)),
            "mish": lambda x: op("Mul", x, op("Tanh", op("Softplus", x))),
            "logsigmoid": lambda x: op("Neg", op("Softplus", op("Neg", x))),
            "relu6": lambda x: between(x, 3, 6),
            "hardtanh": lambda x: between(x, 0, 2),
            "hardsigmoid": partial(op, "HardSigmoid", alpha=1 / 6),
            "hardswish": lambda x: op("Mul", x, op("HardSigmoid", x, alpha=1 / 6)),
        }

    def _weights(self, step: Step) -> Callable[..., str]:
        """Gives a constant by its name and shape. A matrix is transposed."""
        file = step.folder / "model.safetensors"
        path = self._context.source.find(file)
        if path is None:
            raise UnreadableError(
                f"modules.json has a {step.kind} step, and {file} is missing; "
                "add it, or run `jitney convert` on the model, which also reads pytorch_model.bin"
            )
        tensors = _read_safetensors(path)

        def constant(name: str, *shape: int) -> str:
            if name not in tensors or tensors[name].shape != shape:
                raise UnreadableError(f"{file} lacks {name} of shape {list(shape)}, which its {step.kind} step needs")
            return self.editor.constant(np.ascontiguousarray(tensors[name].T))

        return constant

    def _number(self, value: float) -> str:
        return self.editor.constant(np.float32(value))

    def _along(self, op_type: str, values: str, axis: int, **attributes: int) -> str:
        if self._opset < (13 if op_type in ("ReduceSum", "Unsqueeze") else 18):
            return self.editor.op(op_type, values, axes=[axis], **attributes)
        return self.editor.op(op_type, values, self.editor.constant([axis]), **attributes)


def check_steps(steps: Sequence[Step]) -> None:
    """`steps` are those after any pooling."""
    for step in steps:
        if step.kind not in ("Dense", "LayerNorm", "Normalize", "Dropout"):
            raise RefusedError("modules.json", "type", step.type, f"a step that jitney lacks; {_WHOLE}")


def _read_safetensors(path: Path) -> dict[str, Array]:
    import safetensors

    try:
        # Its reader for NumPy has no BF16.
        return {
            name: np.frombuffer(tensor["data"], helper.tensor_dtype_to_np_dtype(_WEIGHT_TYPES[tensor["dtype"]]))
            .reshape(tensor["shape"])
            .astype(np.float32)
            for name, tensor in safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
        }
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise UnreadableError(f"cannot read {path} as safetensors of floats: {error}; copy it again") from error
