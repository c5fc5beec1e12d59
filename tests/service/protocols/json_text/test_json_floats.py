"""The compiled reader beside Python's own."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from jitney.protocols.json_text.json_floats import FloatReader


def read(text, shape):
    return FloatReader(shape, shape).read(b"9%s9" % text.encode(), 1, len(text) + 1)


@given(
    arrays.arrays("f8", arrays.array_shapes(max_side=3), elements=st.floats(-3.4e38, 3.4e38, allow_subnormal=False)),
    st.sampled_from([None, 1]),
)
def test_values_are_those_that_python_reads(values, indent):
    text = json.dumps(values.tolist(), indent=indent).replace("\n", "\r\n")
    assert read(text, values.shape).tobytes() == values.astype("f4").tobytes()


@pytest.mark.parametrize("digits", [1, 8, 15, 16, 17, 18, 19, 20, 25])
def test_values_at_the_midpoint_between_two_floats_round_as_in_python(digits):
    low = np.random.default_rng(digits).lognormal(0, 9, 20_000).astype("f4")
    middle = (low.astype("f8") + np.nextafter(low, np.float32("inf"))) / 2
    words = [
        np.format_float_positional(each, digits, False, False, "0")
        for each in np.nextafter(middle, middle * np.resize([0, 1, 2], 20_000))
    ]
    words += ["9" * digits, f"0.{'9' * digits}", f"-{'9' * digits}.9", str(2**64), "-0", "-0.0", "-0e0"]
    text = f"[{','.join(words)}]"
    assert read(text, (len(words),)).tobytes() == np.float32([*map(float, json.loads(text))]).tobytes()


@settings(max_examples=2000)
@given(st.text("0159-+.eE ,n", max_size=7))
def test_it_takes_nothing_that_json_does_not(word):
    if (found := read(f"[{word}]", (1,))) is not None:
        assert found.tobytes() == np.float32(json.loads(f"[{word}]")).tobytes()


@pytest.mark.parametrize(
    "text",
    ["[1,2,3]", "[1]", "[1,2", "[1,2]]", "[[1,2]]", "[1,2,]", "[1,1e39]", "[1,1e999]", "[1,nan]", "[1,1.e1]", "[1 2]"],
)
def test_anything_unusual_is_declined(text):
    assert read(text, (2,)) is None


def test_unclosed_brackets_in_a_string_are_a_bad_request(server):
    assert server.predict("echo", b'{"inputs": [{"[[[[[[[1[[[[[[": [[1.0, 1.0], [0]]}]}').refuses("one length")


def test_nothing_is_allocated_from_a_claim():
    assert read("[1]", (2**40,)) is None and read("[[1]]", (2**62, 2**62)) is None
