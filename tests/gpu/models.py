"""Models whose values the stand-in computes, and callers that check them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx

from tests.support.graphs import graph, noise

RUNNERS = {"plain": {"runner": "plain"}, "bucketed": {"runner": "bucketed"}, "graphs": {"cuda_graphs": True}}


def products(width=16, seed=0):
    """Two FP32 matrix products, whose nodes are named "first" and "second"."""
    text = "(float[N, 4] x) => (float[N, 3] y) { h = MatMul(x, w)  y = MatMul(h, v) }"
    model = graph(text, w=noise(4, width, seed=seed), v=noise(width, 3, seed=seed))
    model.graph.node[0].name, model.graph.node[1].name = "first", "second"
    return model


def products_of(x, width=16, seed=0):
    return x @ noise(4, width, seed=seed) @ noise(width, 3, seed=seed)


def check_products(server, name, rows=2, caller=0, **which):
    """Each caller sends its own values, so an answer that went astray or is stale does not pass."""
    x = noise(rows, 4, seed=caller)
    expected = products_of(x, **which)
    found = server.infer(name, {"x": x}, binary=True)["y"]
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def change_file(folder):
    """The server reloads a model only if its files have changed."""
    model = onnx.load(folder / "model.onnx")
    model.doc_string += "."
    onnx.save(model, folder / "model.onnx")


def in_parallel(call, calls, callers=16):
    """Makes `call(0)`, `call(1)`... from several threads, and gives their results."""
    with ThreadPoolExecutor(callers) as threads:
        return list(threads.map(call, range(calls)))
