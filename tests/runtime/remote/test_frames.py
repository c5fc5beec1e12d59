import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jitney_runtime.core.datatypes import BYTES, DATATYPES
from jitney_runtime.core.request import Stack
from jitney_runtime.remote.frames import LARGE_BYTES, FrameReader, frames_of


@st.composite
def arrays(draw):
    datatype, size = draw(st.sampled_from(DATATYPES)), draw(st.sampled_from([0, 3, LARGE_BYTES // 2 + 1]))
    values = np.arange(2 * size).reshape(2, size) % 100
    array = values.astype(str).astype(object) if datatype is BYTES else values.astype(datatype.dtype)
    return draw(st.sampled_from([array, array.T, array[:, ::2]]))


@given(st.lists(st.lists(arrays(), min_size=1, max_size=2), max_size=3), st.integers(1, 9), st.integers(500, 10**6))
def test_messages_arrive_whole_however_the_bytes_are_cut(turns, first_cut, step):
    sent = [[(array, Stack({"x": array}, len(array))) for array in turn] for turn in turns]
    data, reader = b"".join(frame for messages in sent for frame in frames_of(messages)), FrameReader()
    cuts = [0, *range(first_cut, len(data), step)]
    received = [
        each for start, stop in zip(cuts, [*cuts[1:], None], strict=True) for each in reader.feed(data[start:stop])
    ]

    for (array, stack), expected in zip(received, (each for turn in turns for each in turn), strict=True):
        for found in (array, stack.tensors["x"]):
            assert found.dtype == expected.dtype and found.flags.aligned and np.array_equal(found, expected)


def test_a_large_array_is_sent_without_a_copy():
    array = np.zeros(LARGE_BYTES, np.uint8)
    assert np.shares_memory(np.asarray(frames_of([array])[1]), array)
