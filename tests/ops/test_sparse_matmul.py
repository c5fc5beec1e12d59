"""SparseMatMul's answers, from every kernel."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.gpu.kernel_sparse_matmul import make_case
from jitney_ops import reference

every_type = pytest.mark.parametrize("dtype", [np.float32, np.float16])
LARGEST = np.iinfo(np.int64).max
WEIGHTS = np.float32([[1, 2], [10, 20], [100, 200]])
BAD_SPANS = [(-1, 1), (0, -1), (2, 2), (4, 0), (LARGEST, LARGEST), (1, LARGEST), (-LARGEST - 1, 1)]
BAD_INDICES = [-1, 3, 1 << 32, LARGEST]


def random_case(rng, counts, width, dtype, weighted=True):
    """Spans in any order that overlap and leave gaps, over few enough weights that indices repeat."""
    spans = np.array([(rng.integers(0, 151 - count), count) for count in counts])
    values = rng.standard_normal(150).astype(dtype) if weighted else None
    return make_case(spans, rng.integers(0, 40, 150), values, rng.standard_normal((40, width)).astype(dtype))


def with_bad_row(span=(0, 2), index=1):
    """Rows 0 and 2 are sound. Row 1 has `span`, and alone reads `index`."""
    spans, indices = np.array([(0, 1), span, (2, 1)]), np.array([0, index, 2])
    case = make_case(np.array([(0, 1), (0, 0), (2, 1)]), np.array([0, 1, 2]), None, WEIGHTS)
    return replace(case, inputs=case.inputs | {"spans": spans, "indices": indices})


def test_the_reference_on_a_worked_example():
    spans, indices = np.array([[1, 3], [0, 0], [0, 1]]), np.array([1, 2, 0, 2])
    assert reference.sparse_matmul(spans, indices, None, WEIGHTS).tolist() == [[201, 402], [0, 0], [10, 20]]
    assert reference.sparse_matmul(spans, indices, np.array([5, 1, 3, -2]), WEIGHTS)[:, 0].tolist() == [-97, 0, 50]


@every_type
@pytest.mark.parametrize("weighted", [False, True])
def test_matches_the_reference(run_case, dtype, weighted):
    rng = np.random.default_rng(1)
    # Either side of a pack, a strip, the CPU's queue of rows and one pass of the unrolled loop.
    for width in [1, 7, 8, 36, 72, int(rng.integers(1, 100))]:
        case = random_case(rng, [0, 1, 5, 15, 16, 32, 33, 150], width, dtype, weighted)
        case.check(run_case(case))


@pytest.mark.parametrize(("rows", "depth", "width"), [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_empty_tensors(run_case, rows, depth, width):
    weights = np.ones((depth, width), np.float32)
    (product,) = run_case(make_case(np.zeros((rows, 2), np.int64), np.zeros(0, np.int64), np.float32([]), weights))
    np.testing.assert_array_equal(product, np.zeros((rows, width), np.float32), strict=True)


@every_type
def test_a_row_gets_the_same_bits_alone_and_in_a_batch(run_case, dtype):
    case = random_case(np.random.default_rng(2), [9, 70, 3], 24, dtype)
    spans, indices, weights, values = case.inputs.values()
    own = slice(spans[1, 0], spans[1].sum())
    (alone,) = run_case(make_case(np.array([[0, 70]]), indices[own].copy(), values[own].copy(), weights))
    np.testing.assert_array_equal(alone[0], run_case(case)[0][1])


def test_nan_reaches_only_the_rows_that_use_it(run_case):
    weights = np.float32([[np.nan] * 4, [1] * 4])
    case = make_case(np.array([[0, 1], [1, 1], [2, 1]]), np.array([0, 1, 1]), np.float32([1, 2, np.nan]), weights)
    np.testing.assert_array_equal(run_case(case)[0], [[np.nan] * 4, [2] * 4, [np.nan] * 4])


def test_fp16_is_summed_in_fp32(run_case):
    case = make_case(np.array([[0, 10_000]]), np.zeros(10_000, np.int64), None, np.ones((1, 8), np.float16))
    np.testing.assert_array_equal(run_case(case)[0], np.full((1, 8), 10_000))


@every_type
def test_weights_that_are_not_aligned_for_vector_loads(run_case, dtype):
    weights = np.random.default_rng(3).standard_normal(1 + 3 * 16).astype(dtype)[1:].reshape(3, 16)
    case = make_case(np.array([[0, 3]]), np.array([2, 0, 1]), None, weights)
    case.check(run_case(case))


@pytest.mark.parametrize("span", BAD_SPANS)
def test_a_bad_span_is_an_error_on_the_cpu_and_empty_on_cuda(check_refusal, span):
    message = f"SparseMatMul: row 1: offset {span[0]} and count {span[1]} do not lie within the 3 indices"
    check_refusal(with_bad_row(span=span), message)


@pytest.mark.parametrize("index", BAD_INDICES)
def test_a_bad_index_is_an_error_on_the_cpu_and_skipped_on_cuda(check_refusal, index):
    case = replace(with_bad_row(index=index), expected=[WEIGHTS[[0, 0, 2]].astype(np.float64)])
    check_refusal(case, f"SparseMatMul: row 1: index {index} must be at least 0 and below 3")


def test_the_benchmarks_dense_matmul_computes_the_same():
    case = random_case(np.random.default_rng(4), [0, 5, 60], 8, np.float32)
    case.check(case.rivals["cpu"].prepare(case)())
