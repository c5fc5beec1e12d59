"""Random graphs, many of which mix rows, some only for rare values: every answer must be the solo one."""

import os
import random
from collections import Counter

import numpy as np
import onnx

from tests.support.engines import together
from tests.support.graphs import assert_same, graph, noise, solo

GRAPHS = int(os.environ.get("JITNEY_TEST_GRAPHS", "300"))
RARE = 777.0  # no audit tries it


class Builder:
    """Adds nodes at random, on any axis, and keeps those that onnxruntime can run."""

    def __init__(self, seed):
        self.chooser = random.Random(seed)
        self.shape = [self.chooser.choice([2, 3, 4]) for _ in range(self.chooser.randint(2, 3))]
        self.batch_axis = self.chooser.choice([0, 0, 1])
        self.fixed_rows = self.chooser.choice([None, None, None, 1, 2])
        self.nodes, self.weights, self.tensors = [], {}, ["x"]
        self.current = self.request(1, 0)["x"].shape

    def request(self, rows, seed):
        shape = [*self.shape]
        shape[self.batch_axis] = self.fixed_rows or rows
        return {"x": noise(*shape, seed=seed)}

    def model(self, nodes=None):
        dims = [*map(str, self.shape)]
        dims[self.batch_axis] = str(self.fixed_rows or "N")
        nodes = self.nodes if nodes is None else nodes
        body = " ".join([*nodes, f"y = Identity({f't{len(nodes)}' if nodes else 'x'})"])
        return graph(f"(float[{', '.join(dims)}] x) => (float[] y) {{ {body} }}", **self.weights)

    def constant(self, value):
        self.weights[name := f"c{len(self.weights)}"] = value
        return name

    def grow(self):
        out = f"t{len(self.nodes) + 1}"
        text = self.propose(self.tensors[-1]).replace("OUT", out).replace("$", f"{out}_")
        try:
            run = solo(self.model([*self.nodes, text]))
            shape, _ = (run(self.request(rows, 0))["y"].shape for rows in (1, 3))
        except Exception:
            return
        if shape and 0 < np.prod(shape) < 500:
            self.nodes.append(text)
            self.tensors.append(out)
            self.current = shape

    def propose(self, x):
        pick, c, rank = self.chooser.choice, self.constant, len(self.current)
        axis, other, last = self.chooser.randrange(-rank, rank), pick(self.tensors), self.current[-1]
        order = self.chooser.sample(range(rank), rank)
        size = f"$s = Shape({x}) $n = Gather($s, {c(axis)})"
        options = [
            lambda: f"OUT = {pick(['Relu', 'Tanh', 'Neg'])}({x})",
            lambda: f"OUT = {pick(['Add', 'Max', 'Sub'])}({x}, {other})",
            lambda: f"OUT = Add({x}, {c(noise(*self.current[axis:]))})",
            lambda: f"OUT = MatMul({x}, {c(noise(last, pick([2, 3])) / 3)})",
            lambda: f"OUT = MatMul({c(noise(2, self.current[max(rank - 2, 0)]) / 3)}, {x})",
            lambda: f"$t = Tanh({other}) OUT = MatMul({x}, $t)",
            lambda: f"OUT = Transpose<perm = {order}>({x})",
            lambda: f"$t = Tanh({x}) OUT = {pick(['Softmax', 'LogSoftmax'])}<axis = {axis}>($t)",
            lambda: f"OUT = Reduce{pick(['Sum', 'Max', 'Mean'])}<keepdims = {pick([0, 1])}>({x}, {c([axis])})",
            lambda: f"OUT = CumSum({x}, {c(axis)})",
            lambda: f"OUT = Concat<axis = {axis}>({x}, {other})",
            lambda: f"OUT = Gather<axis = {axis}>({x}, {c(pick([0, [0], [-1, 0]]))})",
            lambda: f"OUT = Slice({x}, {c([pick([0, 1, -1])])}, {c([pick([1, 2**62])])}, {c([axis])})",
            lambda: f"OUT = Slice({x}, {c([-1])}, {c([-(2**62)])}, {c([axis])}, {c([-1])})",
            lambda: f"OUT = Unsqueeze({x}, {c([axis])})",
            lambda: f"OUT = Squeeze({x}, {c([axis])})",
            lambda: f"OUT = Flatten<axis = {axis}>({x})",
            lambda: f"OUT = Reshape({x}, {c(pick([[-1, last], [0, -1], [last, -1], [-1, 2], [1, -1], [0, 2, -1]]))})",
            lambda: f"$s = Shape({other}) OUT = {pick(['Reshape', 'Expand'])}({x}, $s)",
            lambda: f"$s = Shape({other}) $e = Expand({c(noise(1))}, $s) OUT = Add({x}, $e)",
            lambda: f"OUT = Tile({x}, {c([1 + (each == axis % rank) for each in range(rank)])})",
            lambda: f'OUT = Pad<mode = "edge">({x}, {c([1, pick([0, -1])])}, "", {c([axis])})',
            lambda: f"OUT, $i = TopK<axis = {axis}>({x}, {c([1])})",
            lambda: f"OUT = Trilu({x})",
            lambda: f"{size} $f = Cast<to = 1>($n) OUT = Div({x}, $f)",
            lambda: f"{size} $r = Range({c(0)}, $n, {c(1)}) $f = Cast<to = 1>($r) OUT = Add({x}, $f)",
            lambda: f"{size} $r = Range({c(0)}, $n, {c(1)}) $p = Sub($r, {c(1)}) OUT = Gather<axis = {axis}>({x}, $p)",
            lambda: f"$i = ArgMax<axis = {axis}>({x}) OUT = GatherElements<axis = {pick([axis, 0])}>({x}, $i)",
        ]
        text = pick(options)()
        if self.chooser.random() < 0.35:
            rare = f"$odd = Equal(x, {c(RARE)}) $kept = Where($odd, $hidden, x) OUT = Identity($kept)"
            return f"{text.replace('OUT', '$hidden')} {rare}"
        return text


def test_every_answer_equals_the_solo_run(open_engine):
    verdicts = Counter()
    for seed in range(GRAPHS):
        builder = Builder(seed)
        for _ in range(builder.chooser.randint(2, 7)):
            builder.grow()
        model = builder.model()
        engine = open_engine(model, {"batching": {"max_rows": 4}})
        verdicts[engine.description.verdict] += 1
        requests = [builder.request(builder.chooser.choice([1, 1, 2, 3, 5]), index) for index in range(8)]
        for inputs in requests[::2]:
            inputs["x"][inputs["x"] > 0] = RARE
        alone = solo(model)
        for inputs, answer in zip(requests, together(engine, requests), strict=True):
            try:
                expected = alone(inputs)
            except Exception:
                expected = None
            try:
                assert isinstance(answer, Exception) == (expected is None)
                if expected is not None:
                    assert_same(answer, expected)
            except AssertionError as error:
                raise AssertionError(f"seed {seed}: {engine.description}\n{onnx.printer.to_text(model)}") from error
        engine.close()
    assert min(verdicts["proved"], verdicts["not batched"]) > GRAPHS // 5, verdicts
