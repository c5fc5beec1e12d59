"""The load generator's counts and clocks."""

import os
import signal
import socket
import time

import numpy as np
import pytest

from jitney.bench.endpoint import Body, Endpoint
from jitney.bench.load import closed_loop, open_loop, poisson_schedule
from jitney.bench.pool import Pool
from jitney.bench.tally import Tally
from tests.service.bench.stand_ins import EchoStatus, Handler, stand_in


@pytest.fixture
def echo():
    with stand_in(EchoStatus) as port:
        yield Endpoint("127.0.0.1", port, "/")


def asking_for(*statuses):
    return [Body(b"%d" % status) for status in statuses]


def test_each_outcome_is_counted_apart(echo):
    tally = open_loop(echo, asking_for(200, 503, 200, 400, 0), [0, 0, 0, 0.01, 0.02], seconds=30)
    assert (len(tally.latencies), tally.statuses, tally.unanswered, tally.unsent) == (2, {400: 1, 503: 1}, 1, 0)
    assert tally.reasons[503] == "as asked, 503"


def test_latency_counts_from_the_planned_time_and_lateness_is_admitted(echo):
    tally = open_loop(echo, asking_for(200), [-100], seconds=30)
    assert tally.latencies[0] >= 100
    assert "late" in tally.generator_limit()


def test_an_open_loop_does_not_wait_for_answers_and_gives_up_on_a_silent_server():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = Endpoint("127.0.0.1", silent.getsockname()[1], "/")
        tally = open_loop(endpoint, asking_for(200), [0] * 5, seconds=30, patience=0, max_connections=3)
    assert (tally.unanswered, tally.unsent) == (3, 2)
    assert tally.generator_limit() == "2 requests could not be sent"


def test_a_closed_loop_keeps_one_connection_a_client_and_waits_for_its_last_answers():
    ports = []

    class Slow(Handler):
        def do_POST(self):
            self.body()
            ports.append(self.client_address[1])
            time.sleep(0.04)
            self.reply(200, {})

    with stand_in(Slow) as port:
        tally = closed_loop(Endpoint("127.0.0.1", port, "/"), asking_for(200), clients=3, seconds=0.1)
    assert (len(set(ports)), len(tally.latencies), tally.failed) == (3, len(ports), 0)
    assert min(tally.latencies) >= 0.04


def test_a_server_that_does_not_speak_http_fails_each_request():
    class Garbled(Handler):
        def do_POST(self):
            self.body()
            self.wfile.write(b"hello\r\n\r\n")

    with stand_in(Garbled) as port:
        tally = closed_loop(Endpoint("127.0.0.1", port, "/"), asking_for(200), clients=1, seconds=0.05)
    assert (tally.latencies, tally.reasons) == ([], {None: "the reply is not HTTP"})


def test_an_interruption_while_a_reply_is_parsed_is_not_lost(echo, monkeypatch):
    monkeypatch.setattr(Pool, "answered", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            closed_loop(echo, asking_for(200), clients=1, seconds=30)
    finally:
        signal.signal(signal.SIGTERM, before)


def test_arrivals_are_poisson():
    gaps = np.diff(poisson_schedule(1000, 10))
    assert (gaps.mean(), gaps.std()) == pytest.approx((0.001, 0.001), rel=0.05)


def test_the_backlog_is_not_throughput():
    tally = Tally(seconds=2, completed_at=[0.5, 1.9, 6])
    assert (tally.per_second_under_load, tally.per_second) == (1, 0.5)


@pytest.mark.parametrize(
    ("tally", "reason"),
    [
        (Tally(3, busy_share=0.95), "it was busy 95% of the time"),
        (Tally(3, busy_share=0.5), ""),
        (Tally(3, latencies=[0.03], sent_late_by=[0.02]), "1% of requests left over 20 ms late"),
        (Tally(3, latencies=[2], sent_late_by=[0.02]), ""),
    ],
)
def test_the_generator_is_blamed_only_when_it_explains_the_figures(tally, reason):
    assert tally.generator_limit() == reason
