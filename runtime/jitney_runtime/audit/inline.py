"""Which models may run their smallest batches on the event loop, where a slow one would stall every caller."""

from onnx import GraphProto

from jitney_runtime.core.datatypes import BYTES
from jitney_runtime.core.layout import Layout
from jitney_runtime.core.signature import Signature
from jitney_runtime.graph.nodes import all_nodes

# No value can make one of these slow.
STEADY_OPS = frozenset(
    """
    Abs Add ArgMax ArgMin AveragePool BatchNormalization Cast Clip Concat Constant Conv Div Dropout Elu Equal Erf Exp
    Flatten Gather Gelu Gemm GlobalAveragePool GlobalMaxPool Greater HardSigmoid HardSwish Identity LayerNormalization
    LeakyRelu Less LinearClassifier LinearRegressor Log LogSoftmax MatMul Max MaxPool Min Mul Neg Normalizer PRelu
    Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Scaler Shape Sigmoid Slice Softmax Softplus Split
    Sqrt Squeeze Sub Sum Tanh Transpose TreeEnsembleClassifier TreeEnsembleRegressor Unsqueeze Where
    """.split()  # noqa: SIM905
)


def _has_fixed_rows(signature: Signature, layout: Layout) -> bool:
    """Whether the number of rows is all that can differ between the shapes of two batches."""
    return not layout.shared_inputs and all(
        spec.datatype is not BYTES and set(spec.variable_axes) <= {layout.input_axes[spec.name]}
        for spec in signature.required
    )


def may_run_inline(graph: GraphProto, signature: Signature, layout: Layout | None) -> bool:
    if layout is None:
        return False
    return _has_fixed_rows(signature, layout) and all(node.op_type in STEADY_OPS for node in all_nodes(graph))
