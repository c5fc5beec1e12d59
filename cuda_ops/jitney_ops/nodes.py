"""ONNX nodes for the library's ops. A model that holds one must list `OPSET` in its `opset_import`."""

import onnx

DOMAIN = "ai.jitney"
OPSET = onnx.helper.make_opsetid(DOMAIN, 1)

POOLING_MODES = ("mean", "first", "last")


def masked_pool(hidden: str, mask: str, output: str, *, mode: str = "mean", normalize: bool = False) -> onnx.NodeProto:
    """Pools `hidden[N, S, H]` to `output[N, H]` over the tokens where `mask[N, S]` is not zero."""
    if mode not in POOLING_MODES:
        raise ValueError(f'MaskedPool: mode must be "mean", "first" or "last", got "{mode}"')
    return onnx.helper.make_node(
        "MaskedPool", [hidden, mask], [output], domain=DOMAIN, mode=mode, normalize=int(normalize)
    )
