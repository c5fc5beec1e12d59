import asyncio
import random

import numpy as np
import pytest

from jitney_runtime import ExpiredError, InvalidRequestError, LoadError, OverloadedError
from jitney_runtime.core.errors import UnknownSequenceError
from jitney_runtime.core.request import Request
from tests.support.engines import Watched, answer_of, together
from tests.support.graphs import graph

# Appends a digit to a number, so an answer spells out its sequence's steps in order. The state's rows are on axis 1.
DIGITS = graph(
    """(int64[N] digit, int64[1, N] before) => (int64[N] number, int64[1, N] after) {
        at = Add(digit, zero)  checked = Gather(digits, at)
        shifted = Mul(before, ten)  after = Add(shifted, checked)  number = Squeeze(after, at0)
    }""",
    zero=0,
    ten=10,
    at0=[0],
    digits=np.arange(10),
)


@pytest.fixture
def open_digits(open_engine):
    return lambda max_queue_rows=100, **settings: open_engine(
        DIGITS, {"sequence": {"state": {"before": "after"}, **settings}}, max_queue_rows=max_queue_rows
    )


def step(sequence, digit, start=False, end=False, timeout=None):
    return Request([{"digit": np.array([digit])}], 0, timeout, sequence, start, end)


def numbers(results):
    return [type(each) if isinstance(each, Exception) else each["number"].item() for each in results]


def test_sequences_batch_together_and_keep_their_own_order(open_digits):
    engine, chooser = open_digits(), random.Random(0)
    runner, spelled, requests, expected = Watched(engine), {}, [], []
    for sequence in chooser.sample([1, 2, "1", "b", 2**64 - 1] * 6, 30):
        requests.append(step(sequence, digit := chooser.randint(1, 9), start=sequence not in spelled))
        spelled[sequence] = spelled.get(sequence, 0) * 10 + digit
        expected.append(spelled[sequence])
    assert numbers(together(engine, requests)) == expected
    assert runner.shapes("digit") == [(5,)] * 6
    assert list(engine.description.signature.inputs) == ["digit"]


def test_start_resets_end_frees_and_a_failed_step_changes_nothing(open_digits):
    engine = open_digits()
    steps = [step(1, 1, True), step(1, 99), step(1, 2), step(1, 7, True), step(1, 8, end=True), step(1, 9)]
    assert numbers(together(engine, steps)) == [1, InvalidRequestError, 12, 7, 78, UnknownSequenceError]
    assert (len(engine.sequences), engine.batcher.policy.held, engine.batcher.policy.nbytes) == (0, 0, 0)


def test_a_request_must_belong_to_an_open_sequence_and_leave_the_state_alone(open_digits):
    own_state = Request([{"digit": np.array([1]), "before": np.array([[5]])}], sequence_id=1, sequence_start=True)
    errors = together(open_digits(), [step(None, 1), step(4, 1), own_state])
    for error, words in zip(errors, ["sequence_id", "sequence_start", 'unknown input "before"'], strict=True):
        assert words in str(error)


def test_a_sequence_keeps_its_number_of_rows(open_digits):
    wider = Request([{"digit": np.array([1, 2])}], sequence_id=1)
    assert numbers(together(open_digits(), [step(1, 1, True), wider, step(1, 2)])) == [1, InvalidRequestError, 12]


def test_sequences_are_bounded_and_idle_ones_expire(open_digits):
    engine = open_digits(max_sequences=2, idle_seconds=0.05)

    async def scenario():
        await asyncio.gather(*(answer_of(engine, step(sequence, 1, True)) for sequence in (1, 2)))
        with pytest.raises(OverloadedError, match="2 sequences"):
            await answer_of(engine, step(3, 1, True))
        await asyncio.sleep(0.2)
        await answer_of(engine, step(3, 1, True))
        with pytest.raises(InvalidRequestError, match="idle"):
            await answer_of(engine, step(1, 1))

    asyncio.run(scenario())


def test_a_cancelled_or_expired_step_leaves_no_trace(open_digits):
    engine = open_digits()

    async def scenario():
        await answer_of(engine, step(1, 1, True))
        runner = Watched(engine, gate_open=False)
        steps = [step(1, 2), step(1, 3), step(1, 4), step(1, 5, timeout=0.02), step(1, 6)]
        running, kept, waiting, late, last = (asyncio.ensure_future(answer_of(engine, each)) for each in steps)
        await runner.started()
        running.cancel(), waiting.cancel()
        with pytest.raises(ExpiredError):
            await late
        runner.gate.set()
        return await asyncio.gather(kept, last)

    assert numbers(asyncio.run(scenario())) == [13, 136]


def test_steps_waiting_their_turn_count_against_the_queue(open_digits):
    results = together(open_digits(max_queue_rows=3), [step(1, 1, start=index == 0) for index in range(4)])
    assert numbers(results) == [1, 11, 111, OverloadedError]


@pytest.mark.parametrize(
    ("state", "words"), [({"befor": "after"}, 'did you mean "before"'), ({"before": "number"}, "cannot be")]
)
def test_bad_state_names_are_refused_at_load(open_engine, state, words):
    with pytest.raises(LoadError, match=words):
        open_engine(DIGITS, {"sequence": {"state": state}})


def test_without_batching_a_cache_starts_empty_and_other_state_has_one_row(open_engine):
    model = graph(
        """(float[1, 2] x, float[P, 2] past, float[B, 2] sum) => (float[2] y, float[Q, 2] now, float[B, 2] more) {
            now = Concat<axis = 0>(past, x)  y = ReduceMean<keepdims = 0>(now, at0)  more = Add(sum, x)
        }""",
        at0=[0],
    )
    engine = open_engine(model, {"sequence": {"state": {"past": "now", "sum": "more"}}, "batching": {"enabled": False}})
    steps = [Request([{"x": np.array([[size, 8]], "f4")}], 0, None, 1, size == 4) for size in (4, 2)]
    found = [(answer["y"].tolist(), answer["more"].tolist()) for answer in together(engine, steps)]
    assert found == [([4, 8], [[4, 8]]), ([3, 8], [[6, 16]])]
