import math

import ml_dtypes
import numpy as np
import pytest

from jitney_runtime.core.comparison import difference

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ml_dtypes.bfloat16])
def test_gaps_are_shares_of_the_expected_values(dtype):
    found = difference(np.array([3, -4], dtype), np.array([3, -5], dtype))
    assert found == (None, 1 / 4, 1 / 5)


def test_values_near_zero_are_measured_against_the_smallest_scale():
    expected, found = np.array([1e-6]), np.array([1e-6 + 1e-3])
    assert difference(expected, found).largest == pytest.approx(1e-2)
    assert difference(expected, found, smallest_scale=1e-3).largest == pytest.approx(1)


def test_a_gap_between_the_largest_halves_does_not_overflow():
    assert difference(np.float16([60000]), np.float16([-60000])) == (None, 2, 2)


@pytest.mark.parametrize(
    "array",
    [
        np.float32([NAN, INF, -INF, 1]),
        np.zeros(3),
        np.zeros((0, 2)),
        np.array(1.5),
        np.int8([]),
        np.array(["a"], object),
    ],
    ids=repr,
)
def test_an_answer_equals_itself(array):
    assert difference(array, array.copy()) == (None, 0, 0)


@pytest.mark.parametrize(("expected", "found"), [(1, NAN), (NAN, 1), (1, INF), (INF, 1), (INF, -INF), (INF, NAN)])
def test_no_tolerance_covers_a_change_in_what_is_finite(expected, found):
    assert difference(np.float32([5, expected]), np.float32([5, found]))[:2] == ("finiteness", 1)


@pytest.mark.parametrize("found", [np.zeros((1, 2)), np.zeros(1), np.zeros(2, int)], ids=repr)
def test_nothing_is_broadcast_or_cast(found):
    assert difference(np.zeros(2), found) == ("shape", 1, INF)


@pytest.mark.parametrize(
    ("expected", "found"),
    [([2**60, 1, 2, 3], [2**60 + 1, 1, 2, 3]), ([True] * 4, [True] * 3 + [False]), (list("abcd"), list("abcD"))],
)
def test_other_types_must_be_identical(expected, found):
    assert difference(np.array(expected), np.array(found)) == ("values", 1, 1 / 4)
