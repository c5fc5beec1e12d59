"""A small BERT, in each of the ways that exporters spell one."""

import copy

import numpy as np
from onnx import TensorProto, helper

from tests.support.graphs import graph, noise

WIDTH, HEADS, WORDS, POSITIONS = 32, 2, 50, 70

POSITION_IDS = {
    # The slice stops at the table's end, and the sum after it then fails.
    "sliced": "places = Slice(all_places, at0, s1, at1)",
    "counted": "range = Range(zero, s, one)  places = Unsqueeze(range, at0)",
    # As DistilBERT does, from the shape of a layer's output.
    "counted later": """dims = Shape(words)  length = Gather(dims, one)  range = Range(zero, length, one)
        places = Unsqueeze(range, at0)""",
    # As RoBERTa does: the padding token, 1, takes no position, and the others start at 2.
    "from values": """is_pad = Equal(input_ids, one)  is_real = Not(is_pad)  real = Cast<to = 7>(is_real)
        sums = CumSum(real, one)  own = Mul(sums, real)  places = Add(own, one)""",
}
MASKS = {
    "added": (
        "m = Cast<to = 1>(mask4)  hidden_places = Sub(unit, m)  bias = Mul(hidden_places, lowest)",
        "Add({}, bias)",
    ),
    "chosen": ("is_hidden = Equal(mask4, zero)", "Where(is_hidden, lowest, {})"),
    # As Transformers 5 does: each row's place in the flattened mask, counted from the shape of a layer's output.
    "gathered": (
        """sizes = Shape(x0)  row_count = Gather(sizes, zero)  column_count = Gather(sizes, one)
        rows = Range(zero, row_count, one)  columns = Range(zero, column_count, one)
        mask_shape = Shape(attention_mask)  stride = Gather(mask_shape, one)  starts = Mul(rows, stride)
        starts2 = Unsqueeze(starts, at1)  at = Add(starts2, columns)  flat = Reshape(attention_mask, rest)
        picked = Gather(flat, at)  picked4 = Unsqueeze(picked, at12)  is_hidden = Equal(picked4, zero)""",
        "Where(is_hidden, lowest, {})",
    ),
    "none": ("", "Identity({})"),
}


def bert(positions="sliced", mask="added", scaled="scores", layers=2, softmax_axis=-1, table=POSITIONS):
    """`scaled` is "scores", as BERT's own code does, or "both", as PyTorch's scaled_dot_product_attention does."""
    make_bias, apply_mask = MASKS[mask]
    weights = {
        "word_table": noise(WORDS, WIDTH),
        "place_table": noise(table, WIDTH),
        "all_places": np.arange(table)[None],
    }
    weights |= {"gain": noise(WIDTH), "shift": noise(WIDTH, seed=1), "root": 4.0, "root_of_root": 0.5}
    nodes = f"""shape = Shape(input_ids)  n = Gather(shape, zero)  s = Gather(shape, one)
        n1 = Unsqueeze(n, at0)  s1 = Unsqueeze(s, at0)  words = Gather(word_table, input_ids)  {POSITION_IDS[positions]}
        where = Gather(place_table, places)  sum = Add(words, where)  x0 = LayerNormalization(sum, gain, shift)
        split = Concat<axis = 0>(n1, s1, heads)  joined = Concat<axis = 0>(n1, s1, width)
        mask4 = Unsqueeze(attention_mask, at12)  {make_bias}"""
    for at in range(layers):
        for seed, part in enumerate("qkvo"):
            weights[f"w{part}{at}"] = noise(WIDTH, WIDTH, seed=4 * at + seed) / 6
            weights[f"b{part}{at}"] = noise(WIDTH, seed=4 * at + seed + 2)
        for part, order in zip("qkv", ("0, 2, 1, 3", "0, 2, 3, 1", "0, 2, 1, 3"), strict=True):
            name = f"{part}{at}"
            nodes += f""" {name}a = MatMul(x{at}, w{name})  {name}b = Add(b{name}, {name}a)
                {name}c = Reshape({name}b, split)  {name} = Transpose<perm = [{order}]>({name}c)"""
        if scaled == "scores":
            nodes += f" raw{at} = MatMul(q{at}, k{at})  scores{at} = Div(raw{at}, root)"
        else:
            nodes += f""" qs{at} = Mul(q{at}, root_of_root)  ks{at} = Mul(k{at}, root_of_root)
                scores{at} = MatMul(qs{at}, ks{at})"""
        masked = f"scores{at}" if mask == "none" else f"masked{at}"
        nodes += f""" masked{at} = {apply_mask.format(f"scores{at}")}  p{at} = Softmax<axis = {softmax_axis}>({masked})
            mixed{at} = MatMul(p{at}, v{at})  back{at} = Transpose<perm = [0, 2, 1, 3]>(mixed{at})
            merged{at} = Reshape(back{at}, joined)  out{at} = MatMul(merged{at}, wo{at})  all{at} = Add(bo{at}, out{at})
            skip{at} = Add(all{at}, x{at})  x{at + 1} = LayerNormalization(skip{at}, gain, shift)"""
    text = f"""(int64[N, S] input_ids, int64[N, S] attention_mask) => (float[N, S, {WIDTH}] hidden)
        {{ {nodes}  hidden = Identity(x{layers}) }}"""
    small = {"zero": 0, "one": 1, "at0": [0], "at1": [1], "at12": [1, 2], "unit": 1.0, "lowest": -3.4028235e38}
    return graph(text, heads=[HEADS, WIDTH // HEADS], width=[WIDTH], rest=[-1], **small, **weights)


def spliced(model, tensor, nodes, **weights):
    """Puts in `nodes`, which make `tensor` from its old value, `before`."""
    old, added = list(model.graph.node), graph(f"() => () {{ {nodes} }}", **weights).graph
    position = next(position for position, node in enumerate(old) if tensor in node.output)
    old[position].output[0] = "before"
    ordered = [copy.copy(node) for node in (*old[: position + 1], *added.node, *old[position + 1 :])]
    del model.graph.node[:]
    model.graph.node.extend(ordered)
    model.graph.initializer.extend(added.initializer)
    return model


# Each gives the hidden state of the token that the input `position` names, as exporters spell that.
PICKING = {
    "elements": """wanted = Concat<axis = 0>(n1, at1, width)  column = Unsqueeze(position, at1)
        spread = Expand(column, wanted)  hidden = GatherElements<axis = 1>(before, spread)""",
    "tuples": "column = Unsqueeze(position, at1)  hidden = GatherND<batch_dims = 1>(before, column)",
}


def picking_bert(way):
    model = spliced(bert(layers=1), "hidden", PICKING[way])
    model.graph.input.append(helper.make_tensor_value_info("position", TensorProto.INT64, ["N", 1]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("hidden", TensorProto.FLOAT, ["N", 1, WIDTH]))
    return model


def tokens(rows, length, seed=0):
    ids = np.random.default_rng(seed).integers(2, WORDS, (rows, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}
