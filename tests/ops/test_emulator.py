"""The emulator must catch the faults that it is there for."""

import numpy as np
import pytest

from tests.ops.emulator.harness import HERE, KernelFaultError

FAULTS = ["none", "missing barrier", "divergent barrier", "divergent shuffle", "overrun", "shared overrun", "stream"]
VALUES = np.arange(1, 65, dtype=np.float32)


def reverse(emulator, mode, fault, values=VALUES):
    arrays = [values, np.zeros_like(values)]
    return emulator.call(mode, HERE / "faulty.cu", "launch_reverse", arrays, [FAULTS.index(fault)])[1]


@pytest.mark.parametrize("mode", ["forward", "backward", pytest.param("tsan", marks=pytest.mark.slow), "asan"])
def test_a_correct_kernel_passes(emulator, mode):
    np.testing.assert_array_equal(reverse(emulator, mode, "none"), VALUES[::-1])


def test_a_missing_barrier_spoils_the_opposite_half_in_each_order(emulator):
    forward, backward = (reverse(emulator, mode, "missing barrier") == VALUES[::-1] for mode in ["forward", "backward"])
    assert forward.tolist() == [False] * 32 + [True] * 32
    assert backward.tolist() == [True] * 32 + [False] * 32


@pytest.mark.parametrize(
    ("mode", "fault", "report"),
    [
        ("forward", "divergent barrier", "divergent barrier"),
        ("backward", "divergent barrier", "divergent barrier"),
        ("forward", "divergent shuffle", "divergent shuffle"),
        ("forward", "stream", "wrong stream"),
        ("asan", "overrun", "heap-buffer-overflow"),
        ("asan", "shared overrun", "index 64 out of bounds"),
        pytest.param("tsan", "missing barrier", "data race", marks=pytest.mark.slow),
    ],
)
def test_a_fault_is_reported(emulator, mode, fault, report):
    with pytest.raises(KernelFaultError, match=report):
        reverse(emulator, mode, fault)


def test_a_misaligned_vector_load_is_reported(emulator):
    with pytest.raises(KernelFaultError, match="misaligned address"):
        reverse(emulator, "asan", "none", np.zeros(65, np.float32)[1:])
