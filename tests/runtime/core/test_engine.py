"""What every `Engine` promises. Nothing here may look behind that interface, or at what happens before a wait."""

import asyncio
import pickle
from functools import partial

import numpy as np
import pytest
from msgspec.structs import replace

from jitney_runtime.core.engine import infer
from jitney_runtime.core.errors import (
    ExpiredError,
    InvalidRequestError,
    NotReadyError,
    OverloadedError,
    UnknownSequenceError,
)
from jitney_runtime.core.request import Stack
from tests.support.engines import until
from tests.support.subjects import KINDS, MAX_QUEUE_REQUESTS, MAX_ROWS, PLAIN_KINDS, in_this_process, through_a_channel

# Each is a context manager that takes a Kind and an empty folder, and gives a Subject.
PLACES = {"here": in_this_process, "remote": through_a_channel}
# More items than are ever queued at once.
LONG_LIST = range(10, 10 + 10 * MAX_ROWS)
GAUGES = (
    "leases",
    "open_sequences",
    "running_batches",
    "queued_requests",
    "held_requests",
    "queued_rows",
    "queued_bytes",
)


@pytest.fixture(scope="module", params=[(kind, place) for kind in KINDS for place in PLACES], ids=" ".join)
def open_subject(request, tmp_path_factory):
    kind, place = request.param
    return lambda: PLACES[place](KINDS[kind], tmp_path_factory.mktemp(kind))


@pytest.fixture(scope="module")
def _shared(open_subject):
    with open_subject() as opened:
        yield opened


@pytest.fixture
def subject(_shared):
    """Every test also shows that the engine comes back to rest."""
    yield _shared
    _shared.run(at_rest(_shared))


async def at_rest(subject):
    def gauges(engine):
        snapshot = engine.snapshot()
        return {name: getattr(snapshot, name) for name in GAUGES}

    await until(lambda: not any(gauges(subject.engine).values()))
    # These may be leased to the subject itself.
    await until(lambda: not any(any((gauges(engine) | {"leases": 0}).values()) for engine in subject.others))
    assert subject.engine.snapshot().is_idle


class Group:
    """Submits requests together, and notes each result that it hears."""

    def __init__(self, subject, requests):
        self._subject = subject
        self._heard = []
        self.ticket = subject.engine.submit(requests, self._on_done)

    def _on_done(self, places, results):
        self._heard += zip(places, results, strict=True)

    async def results(self, expected_places):
        """By place. Fails if any other place is heard of, or one of these twice."""
        await until(lambda: len(self._heard) >= len(expected_places))
        await at_rest(self._subject)
        await asyncio.sleep(0.02)
        assert sorted(place for place, _ in self._heard) == list(expected_places)
        return dict(self._heard)


def results_of(subject, requests, cancelled=()):
    async def scenario():
        group = Group(subject, requests)
        for place in cancelled:
            group.ticket.cancel(place)
        return await group.results([place for place in range(len(requests)) if place not in cancelled])

    return subject.run(scenario())


def spoilt(request, position=0):
    """One of its items has a type that the model does not take."""
    items = list(request.items)
    items[position] = {name: array.astype(np.complex64) for name, array in items[position].items()}
    return replace(request, items=items)


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


def test_the_description_is_plain_data_and_its_task_still_works(subject):
    original = subject.engine.description
    copy = through_pickle(original)
    for field in ("name", "version", "signature", "verdict", "layout", "limits", "sequence", "steps", "notes"):
        assert getattr(copy, field) == getattr(original, field), field
    assert (copy.name, copy.limits.max_rows) == ("m", MAX_ROWS)
    results = results_of(subject, [through_pickle(subject.request(3, description=copy))])
    subject.assert_answers(through_pickle(results[0]), 3, description=copy)


def test_the_snapshot_is_plain_data_and_counts_the_work(subject):
    async def answered():
        await at_rest(subject)
        return through_pickle(subject.engine.snapshot()).stats.per_request.count

    async def scenario():
        before = await answered()
        await asyncio.gather(*(infer(subject.engine, subject.request(number)) for number in range(3)))
        await until(lambda: subject.engine.snapshot().stats.per_request.count > before)
        assert await answered() == before + 3
        assert through_pickle(subject.engine.snapshot()).fault is None

    subject.run(scenario())


def test_each_request_of_a_group_gets_its_own_answer(subject):
    results = results_of(subject, [subject.request(number) for number in range(7)])
    for number, result in results.items():
        subject.assert_answers(result, number)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", PLAIN_KINDS)
def test_a_stack_is_answered_like_any_group(kind, place, tmp_path):
    with PLACES[place](PLAIN_KINDS[kind], tmp_path) as subject:
        description = subject.engine.description
        items = [subject.kind.item(description, number) for number in range(9)]
        stack = Stack({name: np.stack([item[name] for item in items]) for name in items[0]}, len(items))
        for cancelled in ([], [0, 5]):
            for number, result in results_of(subject, stack, cancelled).items():
                subject.assert_answers(result, number)


def test_an_answer_never_comes_inside_submit(subject):
    async def scenario():
        heard = []
        subject.engine.submit([subject.request(0)], lambda places, results: heard.extend(results))
        assert heard == []
        await until(lambda: heard)

    subject.run(scenario())


def test_a_refusal_a_timeout_and_a_cancellation_each_end_one_request(subject):
    requests = [subject.request(number) for number in range(7)]
    requests[1], requests[3] = spoilt(requests[1]), subject.request(3, timeout=1e-9)
    results = results_of(subject, requests, cancelled=[5])
    assert [type(through_pickle(results[place])) for place in (1, 3)] == [InvalidRequestError, ExpiredError]
    for number in (0, 2, 4, 6):
        subject.assert_answers(results[number], number)


def test_cancelling_twice_or_after_the_end_does_nothing(subject):
    async def scenario():
        group = Group(subject, [subject.request(0), subject.request(1), spoilt(subject.request(2))])
        group.ticket.cancel(0)
        group.ticket.cancel(0)
        await group.results([1, 2])
        for place in range(3):
            group.ticket.cancel(place)
        subject.assert_answers((await group.results([1, 2]))[1], 1)

    subject.run(scenario())


def test_a_callback_that_raises_costs_the_others_nothing(subject):
    heard = []

    def on_done(places, results):
        heard.extend(places)
        raise RuntimeError("a caller's own fault")

    async def scenario():
        subject.engine.submit([subject.request(number) for number in range(3)], on_done)
        subject.assert_answers(await infer(subject.engine, subject.request(4)), 4)
        await until(lambda: sorted(heard) == [0, 1, 2])

    subject.run(scenario())


def test_a_full_queue_refuses_the_last_and_answers_the_first(subject):
    results = results_of(subject, [subject.request(number) for number in range(MAX_QUEUE_REQUESTS + 3)])
    for number in range(MAX_QUEUE_REQUESTS):
        subject.assert_answers(results.pop(number), number)
    assert [type(result) for result in results.values()] == [OverloadedError] * 3

    async def has_room_again():
        subject.engine.check_room()
        subject.engine.check_room(priority=1)
        return await infer(subject.engine, subject.request(0))

    subject.assert_answers(subject.run(has_room_again()), 0)


def test_items_are_answered_in_their_order_and_a_bad_one_fails_only_its_request(subject):
    requests = [subject.request(*LONG_LIST), subject.request(2, 1), spoilt(subject.request(*LONG_LIST), 15)]
    requests += [subject.request(*LONG_LIST), subject.request(4), subject.request()]
    is_stateful = subject.engine.description.sequence is not None
    results = results_of(subject, requests, cancelled=[] if is_stateful else [3])
    subject.assert_answers(results[4], 4)
    assert list(results[5]) == []
    if is_stateful:
        assert {str(results[place]) for place in range(4)} == {"a sequence's request has one item"}
    else:
        subject.assert_answers(results[0], *LONG_LIST)
        subject.assert_answers(results[1], 2, 1)
        assert (type(results[2]), str(results[2])[:8]) == (InvalidRequestError, "item 15:")


def test_a_sequence_is_kept_open_or_refused_as_the_description_says(subject):
    step = partial(subject.request, sequence_id="a", sequence_start=False, sequence_end=False)

    async def scenario():
        (first,) = await infer(subject.engine, step(1, sequence_start=True))
        await until(lambda: subject.engine.snapshot().open_sequences == 1)
        assert not subject.engine.snapshot().is_idle
        (second,) = await infer(subject.engine, step(1))
        np.testing.assert_allclose(second["y"], 2 * first["y"])
        assert list(await infer(subject.engine, step())) == []
        with pytest.raises(UnknownSequenceError):
            await infer(subject.engine, step(1))

    if subject.engine.description.sequence:
        subject.run(scenario())
    else:
        with pytest.raises(InvalidRequestError, match="keeps no state"):
            subject.run(scenario())


def test_each_lease_counts_once_and_keeps_it_from_being_idle(subject):
    async def scenario():
        first, second = subject.engine.lease(), subject.engine.lease()
        await until(lambda: subject.engine.snapshot().leases == 2)
        first.release()
        first.release()
        await until(lambda: subject.engine.snapshot().leases == 1)
        assert not subject.engine.snapshot().is_idle
        second.release()

    subject.run(scenario())


def test_closing_fails_whoever_waits_and_whoever_comes_later(open_subject):
    async def scenario(subject):
        numbers = [[0], [1]] if subject.engine.description.sequence else [[0], LONG_LIST, LONG_LIST]
        group = Group(subject, [subject.request(*each) for each in numbers])
        subject.close()
        results = await group.results(range(len(numbers)))
        assert {type(result) for result in results.values()} == {NotReadyError}
        with pytest.raises(NotReadyError):
            await infer(subject.engine, subject.request(0))
        assert [engine.snapshot().leases for engine in subject.others] == [0] * len(subject.others)

    with open_subject() as subject:
        subject.run(scenario(subject))
