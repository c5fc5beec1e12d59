"""For each op, where the rows of its operands end up in its outputs, or why they cannot be kept apart."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from jitney_runtime.graph.trace import ops, sizes
from jitney_runtime.graph.trace.shapes import keeps_everything, slices
from jitney_runtime.graph.trace.sizes import BATCH
from jitney_runtime.graph.trace.values import Rows, Step, UnknownError, Value

# Given the node and its first output's type and shape, the rows of all outputs, or of each.
Rule = Callable[[Step, Value], Rows | Sequence[Rows]]


def only(step: Step, *operands: int) -> Rows:
    """The rows of `operands`, which must agree. Rows anywhere else would act on every row alike."""
    found = {index: value.rows for index, value in enumerate(step.inputs) if value and value.rows}
    if not set(found) <= set(operands) or len(set(found.values())) != 1:
        raise step.veto()
    return next(iter(found.values()))


def aligned(step: Step, placed: Iterable[tuple[Value, Sequence[int | None]]]) -> Rows:
    """The rows of a result whose operands' axes become the given axes of the result (None: summed or dropped)."""
    placed = list(placed)
    found = {(axes[value.rows.axis], value.rows.outer) for value, axes in placed if value.rows}
    axis, outer = found.pop()
    if found or axis is None:
        raise step.veto()
    for value, axes in placed:
        if not value.rows and axis in axes:
            require_same_for_each_row(step, value, list(axes).index(axis))
    return Rows(axis, outer)


def require_same_for_each_row(step: Step, value: Value, axis: int) -> None:
    if value.dims[axis] != 1 and not (step.fixed_rows and value.is_uniform_along(axis)):
        raise step.veto("treats each row according to its position in the batch")


def _right_aligned(value: Value, rank: int) -> tuple[Value, range]:
    return value, range(rank - value.rank, rank)


def _broadcasting(step: Step, _: Value) -> Rows:
    rank = max(value.rank for value in step.operands)
    return aligned(step, [_right_aligned(value, rank) for value in step.operands])


def _across(step: Step, axes: Iterable[int], *operands: int) -> Rows:
    """For an op that combines elements along `axes`, and leaves the other axes alone."""
    rows = only(step, *(operands or (0,)))
    if rows.axis in [step[0].axis(axis) for axis in axes]:
        raise step.veto()
    return rows


def _along_axis(default: int, *operands: int) -> Rule:
    return lambda step, _: _across(step, [step.attribute("axis", default)], *operands)


def _from_axis_on(step: Step, default: int) -> Rows:
    rows = only(step, 0)
    if rows.axis >= step[0].axis(step.attribute("axis", default)):
        raise step.veto()
    return rows


def _softmax(step: Step, _: Value) -> Rows:
    return _from_axis_on(step, 1) if step.opset < 13 else _across(step, [step.attribute("axis", -1)])


def _layer_norm(step: Step, output: Value) -> Rows:
    _from_axis_on(step, -1)
    return _broadcasting(step, output)


def _batch_first(step: Step, _: Value) -> Rows:
    operands = ops.BATCH_FIRST.get(step.node.op_type, (0,))
    rows = only(step, *operands)
    # The classical-ML ops read a vector as one sample's features.
    first = step[operands[0]]
    if rows.axis != 0 or (first.shape is not None and first.rank < 2 and step.node.op_type != "OneHotEncoder"):
        raise step.veto()
    for operand in operands:
        if (value := step.optional(operand)) and not value.rows:
            require_same_for_each_row(step, value, 0)
    return rows


def _batch_norm(step: Step, output: Value) -> Rows:
    if step.attribute("training_mode", 0) or len(step.node.output) > 1:
        raise step.veto("takes statistics from the whole batch")
    return _batch_first(step, output)


def _max_pool(step: Step, output: Value) -> Rows:
    if any(step.node.output[1:]):
        raise step.veto("gives indices into the whole batch")
    return _batch_first(step, output)


def _dropout(step: Step, _: Value) -> Rows:
    if any(step.contents(2) or ()):
        raise step.veto(ops.RANDOM["Bernoulli"])
    return only(step, 0)


def _quantize(step: Step, _: Value) -> Rows:
    return _across(step, [] if sizes.product(step[1].dims) == 1 else [step.attribute("axis", 1)])


def _reduced(step: Step, axes: Sequence[int]) -> Rows:
    rows = _across(step, axes)
    if step.attribute("keepdims", 1):
        return rows
    return rows.after_removing(map(step[0].axis, axes))


def _reduce(step: Step, _: Value) -> Rows:
    only(step, 0)
    axes = step.integers(1, "axes")
    if not axes and not step.attribute("noop_with_empty_axes", 0):
        raise step.veto("reduces over the whole batch")
    return _reduced(step, axes or [])


def _squeeze(step: Step, _: Value) -> Rows:
    rows, axes = only(step, 0), step.integers(1, "axes")
    if not axes or rows.axis in map(step[0].axis, axes):
        raise step.veto("drops the batch axis when there is one row")
    return rows.after_removing(map(step[0].axis, axes))


def _unsqueeze(step: Step, _: Value) -> Rows:
    rows, axes = only(step, 0), step.integers(1, "axes") or []
    for added in sorted(axis if axis >= 0 else axis + step[0].rank + len(axes) for axis in axes):
        rows = rows.after_inserting(added)
    return rows


def _transpose(step: Step, _: Value) -> Rows:
    rows = only(step, 0)
    return replace(rows, axis=(step.attribute("perm") or [*reversed(range(step[0].rank))]).index(rows.axis))


def _reshape(step: Step, output: Value) -> Rows:
    """The rows stay whole only if the elements before them in memory still make up whole axes, or part of one."""
    rows, target = only(step, 0), output.dims
    before = sizes.multiply(sizes.product(step[0].dims[: rows.axis]), rows.outer)
    for axis, size in enumerate(target):
        outer = sizes.divide(before, sizes.product(target[:axis]))
        batch = step.fixed_rows if step.fixed_rows and not any(map(sizes.depends_on_batch, target)) else BATCH
        if outer is not None and sizes.divide(size, sizes.multiply(outer, batch)) is not None:
            if batch is not BATCH and step.node.op_type == "Reshape":
                _note_free_target(step, output, axis)
            return Rows(axis, outer)
    is_exact = all(isinstance(sizes.with_rows(size, 1), int) for size in (before, *target))
    if is_exact or not any(map(sizes.depends_on_batch, (*target, BATCH if step.fixed_rows else 1))):
        raise step.veto("does not keep each row's elements together")
    raise UnknownError


def _note_free_target(step: Step, output: Value, batch_axis: int) -> None:
    source, target = step[0].dims, output.dims
    # 0 copies the operand's size on the same axis, and -1 takes what is left.
    free = []
    for axis, size in enumerate(target):
        if isinstance(size, int):
            free.append(size)
        elif source[axis : axis + 1] == (size,):
            free.append(0)
        else:
            free.append(-1)
    rows = step[0].rows
    is_copy = (
        rows
        and rows.axis == batch_axis
        and sizes.with_rows(source[batch_axis], step.fixed_rows or 1) == target[batch_axis]
    )
    free[batch_axis] = 0 if is_copy else -1
    if free.count(-1) <= 1 and not step[1].has_default:
        step.notes.free_reshapes[step.result_name] = free


def _expand(step: Step, output: Value) -> Rows:
    rows = only(step, 0)
    axis = rows.axis + output.rank - step[0].rank
    if any(sizes.depends_on_batch(size) for other, size in enumerate(output.dims) if other != axis):
        raise step.veto()
    own = step[0].dims[rows.axis]
    wanted = ([1] * output.rank + (step.contents(1) or []))[axis - output.rank]
    is_own = wanted in (1, own, sizes.with_rows(own, step.fixed_rows or 1))
    if not is_own and not (sizes.depends_on_batch(wanted) and not step[1].from_request):
        raise step.veto("spreads one row over several")
    return replace(rows, axis=axis)


def _tile(step: Step, _: Value) -> Rows:
    repeats = step.contents(1) or []
    if any(map(sizes.depends_on_batch, repeats)):
        raise step.veto()
    return _across(step, [axis for axis, times in enumerate(repeats) if times != 1])


def _slice(step: Step, _: Value) -> Rows:
    only(step, 0)
    cuts = {axis: cut for axis, cut in slices(step).items() if not keeps_everything(cut, step[0].dims[axis])}
    if any(sizes.depends_on_batch(bound) for cut in cuts.values() for bound in cut):
        raise step.veto("lets the batch's size into a value")
    return _across(step, cuts)


def _pad(step: Step, _: Value) -> Rows:
    only(step, 0)
    pads = step.contents(1, "pads") or []
    axes = step.integers(3) or range(len(pads) // 2)
    return _across(step, [axis for index, axis in enumerate(axes) if pads[index] != 0 or pads[index + len(axes)] != 0])


def _resize(step: Step, _: Value) -> Rows:
    rows = only(step, 0)
    is_old = step.opset < 11 or step.node.op_type == "Upsample"
    scales, target = step.contents(1 if is_old else 2, "scales"), [] if is_old else step.contents(3) or []
    if (
        step.attribute("coordinate_transformation_mode") == b"tf_crop_and_resize"
        or step.attribute("keep_aspect_ratio_policy", b"stretch") != b"stretch"
    ):
        raise UnknownError
    axes = [step[0].axis(axis) for axis in step.attribute("axes") or range(len(scales or target))]
    changed = [axis for axis, scale in zip(axes, scales or [], strict=False) if scale != 1]
    for axis, size in zip(axes, target, strict=False):
        own = step[0].dims[axis]
        if sizes.depends_on_batch(size) and axis != rows.axis:
            raise step.veto("lets the batch's size into a value")
        if size not in (own, sizes.with_rows(own, step.fixed_rows or 0)):
            changed.append(axis)
    return _across(step, changed)


def _concat(step: Step, _: Value) -> Rows:
    rows = only(step, *range(len(step.inputs)))
    with_rows = next(value for value in step.operands if value.rows)
    if rows.axis == with_rows.axis(step.attribute("axis", 1)):
        raise step.veto("joins tensors along the batch axis")
    for value in step.operands:
        if not value.rows and not (step.fixed_rows and value.is_uniform_along(rows.axis)):
            raise step.veto("joins the rows to a tensor that has none")
    return rows


def _gather(step: Step, _: Value) -> Rows:
    data, indices = step[0], step[1]
    axis = data.axis(step.attribute("axis", 0))
    if not data.rows:
        rows = only(step, 1)
        return replace(rows, axis=axis + rows.axis)
    if indices.rows and indices.numbers_rows and axis == data.rows.axis:
        # A row's own number picks that row. In a flattened batch the arithmetic on it is left to the audit.
        if indices.numbers_rows != "exactly" and data.dims[axis] == BATCH:
            raise step.veto()
        step.doubt()
        return replace(indices.rows, axis=axis + indices.rows.axis)
    rows = _across(step, [axis])
    return rows if rows.axis < axis else replace(rows, axis=rows.axis + indices.rank - 1)


def _by_elements(step: Step, _: Value) -> Rows:
    """GatherElements and ScatterElements: every operand is indexed alike, but on one axis."""
    rows = _across(step, [step.attribute("axis", 0)], 0, 1, 2)
    if not all(value.rows and value.dims[rows.axis] == step[0].dims[rows.axis] for value in step.operands):
        raise step.veto()
    return rows


def _gather_nd(step: Step, _: Value) -> Rows:
    data, indices, batch_dims = step[0], step[1], step.attribute("batch_dims", 0)
    if not indices.rows:
        raise UnknownError if data.rows and data.rows.axis > batch_dims else step.veto()
    if data.rows and (data.rows != indices.rows or data.rows.axis >= batch_dims):
        if indices.numbers_rows != "exactly" or data.rows != Rows(batch_dims):
            raise step.veto()
        step.doubt()
    if indices.rows.axis == indices.rank - 1 or (not data.rows and indices.rows.axis < batch_dims):
        raise step.veto()
    return indices.rows


def _scatter_nd(step: Step, _: Value) -> Rows:
    if not step[1].numbers_rows and Rows(0) in (step[0].rows, step[1].rows):
        raise step.veto("writes to rows by their position")
    raise UnknownError


def _one_hot(step: Step, _: Value) -> Rows:
    rows, axis = only(step, 0), step.attribute("axis", -1)
    return rows.after_inserting(axis if axis >= 0 else axis + step[0].rank + 1)


def _product(step: Step, left: Value, right: Value) -> Rows:
    stacked = max(left.rank, right.rank, 2) - 2
    left_axes: list[int | None] = [*range(stacked + 2 - left.rank, stacked + 1), None][-left.rank :]
    last = stacked + 1 if left.rank > 1 else stacked
    right_axes: list[int | None] = [*range(stacked + 2 - right.rank, stacked), None, last][: right.rank]
    return aligned(step, [(left, left_axes), (right, right_axes)])


def _matmul(step: Step, _: Value) -> Rows:
    right = 3 if step.node.op_type == "QLinearMatMul" else 1
    if any(value and value.rows for index, value in enumerate(step.inputs) if index not in (0, right)):
        raise step.veto()
    if any(value.shape and sizes.product(value.shape) != 1 for value in step.operands[1:right]):
        raise UnknownError
    return _product(step, step[0], step[right])


def _gemm(step: Step, _: Value) -> Rows:
    left, right = ([0, None], [None, 1])
    placed: list[tuple[Value, Sequence[int | None]]] = [
        (step[0], left[::-1] if step.attribute("transA", 0) else left),
        (step[1], right[::-1] if step.attribute("transB", 0) else right),
    ]
    return aligned(step, placed + [_right_aligned(bias, 2) for bias in step.operands[2:]])


def _einsum(step: Step, _: Value) -> Rows:
    terms, arrow, result = step.attribute("equation").decode().replace(" ", "").partition("->")
    if not arrow:
        raise UnknownError
    pairs = list(zip(step.operands, terms.split(","), strict=True))
    unnamed = max(value.rank - len(term.replace("...", "")) for value, term in pairs)

    def spelled(term: str, count: int) -> str:
        return term.replace("...", "".join(chr(0x100 + index) for index in range(unnamed - count, unnamed)))

    result = spelled(result, unnamed)
    placed = []
    for value, term in pairs:
        letters = spelled(term, value.rank - len(term.replace("...", "")))
        if len(set(letters)) < len(letters):
            raise UnknownError
        placed.append((value, [result.index(letter) if letter in result else None for letter in letters]))
    return aligned(step, placed)


def _recurrent(step: Step, _: Value) -> list[Rows]:
    batch_major = step.attribute("layout", 0)
    axis = 0 if batch_major else 1
    expected = {0: axis, 4: 0, 5: axis, 6: axis}
    for operand, value in enumerate(step.inputs):
        if value and value.rows and value.rows != Rows(expected.get(operand, -1)):
            raise step.veto("runs along the batch axis")
        if value and not value.rows and operand in expected:
            if not step.fixed_rows or operand == 0:
                raise step.veto("takes an operand that does not have the batch's rows")
            require_same_for_each_row(step, value, expected[operand])
            if operand > 4 and value.data is not None and not value.data.any() and not value.has_default:
                step.notes.zero_states.setdefault(step.result_name, []).append(operand)
    return [Rows(0 if batch_major else 2), Rows(axis), Rows(axis)]


def _reverse_sequence(step: Step, _: Value) -> Rows:
    rows = Rows(step.attribute("batch_axis", 1))
    if (step[0].rows, step[1].rows) != (rows, Rows(0)):
        raise step.veto()
    return rows


def _attention(step: Step, _: Value) -> list[Rows]:
    is_contrib = step.node.domain == "com.microsoft"
    # onnxruntime's own op stacks its cache's keys and values on axis 0.
    axes = {0: 0, 3: 0, 4: 1, 5: 0} if is_contrib else dict.fromkeys(range(7), 0)
    for operand, value in enumerate(step.inputs):
        if value and value.rows and value.rows != Rows(axes.get(operand, -1)):
            raise step.veto()
        is_mask_without_batch = value and not is_contrib and operand == 3 and value.rank < 4
        if value and value.rows and is_mask_without_batch:
            raise step.veto()
        if value and not value.rows and operand in axes and not is_mask_without_batch:
            require_same_for_each_row(step, value, axes[operand])
    return [Rows(0), Rows(1)] if is_contrib else [Rows(0)] * 4


def _array_features(step: Step, _: Value) -> Rows:
    if step[0].rows:
        return _across(step, [-1])
    # scikit-learn looks up each row's class this way: the indices come out flattened, on the last axis.
    rows = only(step, 1)
    if rows != Rows(0):
        raise UnknownError
    return Rows(max(step[0].rank, 2) - 1)


def _string_normalizer(step: Step, _: Value) -> Rows:
    if step.attribute("stopwords"):
        raise step.veto(ops.VETOED["NonZero"])
    return only(step, 0)


RULES: dict[str, Rule] = {
    **dict.fromkeys(ops.BROADCASTING, _broadcasting),
    **dict.fromkeys(ops.UNARY, lambda step, _: only(step, 0)),
    **dict.fromkeys(ops.BATCH_FIRST, _batch_first),
    **dict.fromkeys(ops.REDUCTIONS, _reduce),
    **dict.fromkeys(["ArgMax", "ArgMin"], lambda step, _: _reduced(step, [step.attribute("axis", 0)])),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax"], _softmax),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"], _layer_norm),
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear"], _quantize),
    **dict.fromkeys(["Reshape", "Flatten"], _reshape),
    **dict.fromkeys(["Resize", "Upsample"], _resize),
    **dict.fromkeys(["Concat", "FeatureVectorizer"], _concat),
    **dict.fromkeys(["GatherElements", "ScatterElements", "Scatter"], _by_elements),
    **dict.fromkeys(["MatMul", "MatMulInteger", "QLinearMatMul"], _matmul),
    **dict.fromkeys(["Gemm", "FusedGemm"], _gemm),
    **dict.fromkeys(["LSTM", "GRU", "RNN"], _recurrent),
    **dict.fromkeys(["CumSum", "CumProd"], lambda step, _: _across(step, step.integers(1) or [])),
    **dict.fromkeys(["Trilu", "Det"], lambda step, _: _across(step, [-2, -1])),
    "ArrayFeatureExtractor": _array_features,
    "Attention": _attention,
    "BatchNormalization": _batch_norm,
    "DequantizeRows": lambda step, _: _across(step, [-1], 0, 1),
    "Dropout": _dropout,
    "Einsum": _einsum,
    "Expand": _expand,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "LpNormalization": _along_axis(-1),
    "MatMulNBits": lambda step, _: _across(step, [-1]),
    "MaxPool": _max_pool,
    "MeanVarianceNormalization": lambda step, _: _across(step, step.attribute("axes", [0, 2, 3])),
    "OneHot": _one_hot,
    "Pad": _pad,
    "QuantizeRows": lambda step, _: _across(step, [-1]),
    "ReverseSequence": _reverse_sequence,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
    "Split": _along_axis(0),
    "Squeeze": _squeeze,
    "StringNormalizer": _string_normalizer,
    "Tile": _tile,
    "TopK": _along_axis(-1),
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
