"""How far one answer is from another. The audit, the rewrites, shadows and `jitney convert` all measure with this."""

import math
from typing import Literal, NamedTuple

import numpy as np

from jitney_runtime.core.datatypes import BF16, Array

# An output near zero is usually a difference of larger terms, whose rounding it carries.
SMALLEST_SCALE = 0.1


class Difference(NamedTuple):
    # What differs that no tolerance covers: the shape, which values are NaN or infinite, or values that are not floats.
    kind: Literal["shape", "finiteness", "values"] | None
    largest: float  # the largest gap, as a share of the largest expected value; 1 for any `kind`
    overall: float  # the gaps' root mean square, as a share of the values'; if not floats, the share that changed


def difference(expected: Array, found: Array, smallest_scale: float = SMALLEST_SCALE) -> Difference:
    if expected.shape != found.shape or is_float(expected) != is_float(found):
        return Difference("shape", 1, math.inf)
    if not is_float(expected):
        changed = int(np.count_nonzero(expected != found))
        return Difference("values", 1, changed / expected.size) if changed else Difference(None, 0, 0)
    expected, found = expected.astype(np.float64), found.astype(np.float64)
    finite = np.isfinite(expected)
    values, gaps = expected[finite], np.abs(expected[finite] - found[finite])
    if not np.isfinite(gaps).all():
        return Difference("finiteness", 1, math.inf)
    overall = float(np.linalg.norm(gaps) / (np.linalg.norm(values) or 1))
    if not np.array_equal(expected[~finite], found[~finite], equal_nan=True):
        return Difference("finiteness", 1, overall)
    return Difference(None, float(gaps.max(initial=0) / np.abs(values).max(initial=smallest_scale)), overall)


def is_float(array: Array) -> bool:
    return bool(array.dtype.kind == "f" or array.dtype == BF16.dtype)
