import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitney_runtime import ExpiredError, OverloadedError
from jitney_runtime.batching.costs import CostModel
from jitney_runtime.batching.policy import FAIR_TURN, Policy, Ticket
from jitney_runtime.core.limits import BatchLimits, QueueLimits

LINEAR = [(1, 0.0011), (1000, 1.0)]
FLAT = [(1, 0.01), (10_000, 0.011)]


def policy_with(costs=FLAT, queue=None, **limits):
    return Policy(BatchLimits(**{"max_rows": 8, **limits}), queue or QueueLimits(), CostModel(costs))


def add(policy, rows=1, width=1, key="k", arrival=0.0, deadline=math.inf, priority=3):
    policy.admit(ticket := Ticket(rows, width, rows * width, key, arrival, deadline, priority))
    return ticket


def run_next(policy, now=0.0):
    batch, _ = policy.take(now)
    policy.finish()
    return batch


arrivals = st.tuples(
    st.just("arrive"),
    st.integers(1, 4),
    st.sampled_from([1, 2, 3, 9]),
    st.sampled_from(["a", "b", None]),
    st.sampled_from([math.inf, 0.002, 0.05]),
    st.integers(1, 4),
)
events = st.one_of(arrivals, arrivals, st.tuples(st.sampled_from(["cancel", "take", "wait"]), st.integers(0, 99)))


@settings(max_examples=300)
@given(st.lists(events, max_size=80), st.sampled_from([LINEAR, FLAT]), st.sampled_from([0, 0.01]))
def test_every_ticket_gets_exactly_one_outcome(script, costs, delay):
    policy = policy_with(costs, QueueLimits(max_rows=20, max_bytes=100), max_work=40, max_delay=delay)
    now, tickets, outcomes = 0.0, [], Counter()

    def take():
        batch, expired = policy.take(now)
        outcomes.update(batch + expired)
        assert all(ticket.deadline < now for ticket in expired)
        if batch:
            policy.finish()
            rows = sum(ticket.rows for ticket in batch)
            assert all(ticket.deadline >= now and ticket.key == batch[0].key for ticket in batch)
            assert rows <= 8
            assert rows * max(ticket.width for ticket in batch) <= 40
            assert len(batch) == 1 or batch[0].key is not None

    for kind, *details in script:
        if kind == "arrive":
            rows, width, key, timeout, priority = details
            tickets.append(Ticket(rows, width, rows * width, key, now, now + timeout, priority))
            try:
                policy.admit(tickets[-1])
            except (OverloadedError, ExpiredError):
                outcomes[tickets[-1]] += 1
        elif kind == "cancel" and tickets:
            ticket = tickets[details[0] % len(tickets)]
            outcomes[ticket] += policy.remove(ticket)
        elif kind == "take":
            take()
        else:
            now += details[0] / 10_000
        assert policy.rows == sum(ticket.rows for ticket in tickets if not outcomes[ticket]) < 24
    for _ in tickets:
        assert (policy.departure() < now + 1) == bool(policy.tickets)
        take()
    assert [outcomes[ticket] for ticket in tickets] == [1] * len(tickets)
    assert (policy.tickets, policy.rows, policy.nbytes, policy.running, policy.is_full) == (0, 0, 0, 0, False)


def test_a_lone_request_leaves_at_once():
    policy = policy_with()
    for now in (0.0, 1.0):
        add(policy, arrival=now)
        assert policy.departure() <= now
        run_next(policy, now)


def test_answered_callers_are_waited_for_only_where_a_run_has_an_overhead():
    for costs, longest in ((FLAT, 0.01), ([(1, 0.001), (1000, 1.0)], 0)):
        policy = policy_with(costs)
        for _ in range(4):
            add(policy)
        run_next(policy), policy.note_answers(5.0), add(policy, arrival=5.0)
        assert policy.departure() == pytest.approx(5 + longest / 2, abs=1e-5)
        for _ in range(3):
            add(policy, arrival=5.0)
        assert policy.departure() < 0


@pytest.mark.parametrize(("crowds", "share_of_a_run"), [((4, 4, 4, 4), 4 / 8), ((4, 5, 4, 4), 1 / 5)])
def test_two_crowds_that_take_turns_get_time_to_join(crowds, share_of_a_run):
    policy = policy_with(FLAT)
    for callers in crowds[:-1]:
        for _ in range(callers):
            add(policy)
        run_next(policy), policy.note_answers(5.0)
    for _ in range(crowds[-1]):
        add(policy)
    policy.note_answers(5.0)
    assert policy.departure() == pytest.approx(5 + 0.01 * share_of_a_run, abs=1e-4)


def test_a_delay_holds_a_batch_until_it_is_full_or_a_timeout_is_near():
    policy = policy_with(max_delay=0.5)
    add(policy, arrival=1.0)
    assert policy.departure() == 1.5
    add(policy, arrival=1.1, deadline=1.3)
    assert policy.departure() == pytest.approx(1.2)
    add(policy, rows=6, arrival=1.1)
    assert policy.departure() < 0


def test_only_a_full_batch_is_staged_behind_a_running_one():
    policy = policy_with()
    add(policy), policy.take(0), add(policy, rows=7)
    assert policy.departure() == math.inf
    add(policy)
    assert policy.departure() < 0


def test_limits_count_rows_and_equal_keys_meet_out_of_order():
    policy = policy_with()
    for rows, key in [(7, "a"), (1, "b"), (7, "a"), (1, "a"), (2, "b")]:
        add(policy, rows, key=key, arrival=policy.tickets)
    assert [[ticket.rows for ticket in run_next(policy)] for _ in range(3)] == [[7, 1], [1, 2], [7]]


@pytest.mark.parametrize(("costs", "widths"), [(FLAT, [10, 200, 11]), ([(10, 0.015), (1000, 1.005)], [10, 11])])
def test_lengths_are_padded_only_where_that_is_predicted_to_pay(costs, widths):
    policy = policy_with(costs)
    for width in (10, 200, 11):
        add(policy, width=width)
    assert [ticket.width for ticket in run_next(policy)] == widths


@pytest.mark.parametrize("unlucky", [{"priority": 9}, {"key": "other"}, {"width": 900}])
def test_nothing_starves_behind_an_endless_stream(unlucky):
    policy = policy_with(LINEAR)
    waiting = add(policy, **unlucky)
    for now in range(1, FAIR_TURN + 1):
        add(policy, rows=8, arrival=now, priority=1)
        if waiting in run_next(policy, now):
            return
    pytest.fail("it never ran")


def test_higher_priorities_go_first_and_lower_ones_fill_the_room():
    policy = policy_with(max_rows=2)
    for priority in (9, 3, 1, 5):
        add(policy, priority=priority, arrival=policy.tickets)
    assert [[ticket.priority for ticket in run_next(policy)] for _ in range(2)] == [[1, 3], [5, 9]]


def test_a_ticket_that_cannot_meet_its_deadline_is_shed_unless_it_can_jump_the_queue():
    policy = policy_with(LINEAR)
    add(policy, width=500)
    with pytest.raises(ExpiredError, match=r"0\.5 s"):
        add(policy, deadline=0.1)
    add(policy, deadline=0.1, priority=1)
    add(policy, deadline=0.6)


def test_a_long_queue_is_bounded_in_time():
    policy = policy_with(LINEAR, QueueLimits(max_seconds=2))
    with pytest.raises(OverloadedError, match="limit is 2"):
        for _ in range(300):
            add(policy, width=10)
    assert policy.tickets == 201


def test_costs_follow_real_runs_but_not_one_freak():
    costs = CostModel(LINEAR)
    costs.observe(1000, 1000.0)
    assert costs.predict(1000) < 1.5
    for _ in range(100):
        costs.observe(500, 1.0)
    assert costs.predict(2000) == pytest.approx(4, rel=0.01)


@pytest.mark.parametrize(("costs", "sizes"), [(LINEAR, [3, 3]), (FLAT, [6])])
def test_idle_instances_share_the_waiting_rows_where_that_is_quicker(costs, sizes):
    policy = Policy(BatchLimits(8), QueueLimits(), CostModel(costs), instances=2)
    for _ in range(6):
        add(policy)
    assert [len(policy.take(0)[0]) for _ in sizes if policy.departure() <= 0] == sizes
