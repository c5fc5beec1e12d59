import asyncio
import gc
import subprocess
import sys
import threading
import weakref

import pytest

from jitney_runtime.core.threads import Threads
from tests.support.servers import wait_for


@pytest.fixture
def name(request):
    return request.node.name


def alive(name):
    return sum(thread.name == name for thread in threading.enumerate())


def test_no_task_waits_for_another_and_idle_threads_end(name):
    threads = Threads(name, idle_seconds=0.05)
    for _ in range(2):
        meeting = threading.Barrier(6)
        for _ in range(5):
            threads.start(meeting.wait)
        meeting.wait(10)
        wait_for(lambda: alive(name) == 0)


def test_a_free_thread_is_used_again(name):
    threads = Threads(name)
    used = {threads.call(threading.get_ident) for _ in range(50)}
    # A thread may give its result a moment before it counts as free.
    assert len(used) < 10 and threading.get_ident() not in used


def test_with_a_limit_tasks_wait_their_turn(name):
    threads, gate, order = Threads(name, most=1), threading.Event(), []
    threads.start(gate.wait)
    for number in range(5):
        threads.start(lambda number=number: order.append(number))
    assert (alive(name), order) == (1, [])
    gate.set()
    assert threads.call(order.copy) == [0, 1, 2, 3, 4]


def test_a_task_that_comes_as_the_last_thread_ends_still_runs(name):
    threads = Threads(name, most=1, idle_seconds=1e-6)
    for _ in range(1000):
        done = threading.Event()
        threads.start(done.set)
        assert done.wait(10)


@pytest.mark.parametrize("error", [KeyError, SystemExit])
def test_call_raises_the_works_error_and_the_thread_goes_on(name, error):
    def fail():
        raise error

    threads = Threads(name, most=1)
    with pytest.raises(error):
        threads.call(fail)
    assert threads.call(lambda: 7) == 7


def test_run_gives_results_and_errors_and_drops_cancelled_work(name):
    threads, gate, ran = Threads(name, most=1), threading.Event(), []

    async def scenario():
        running, waiting = threads.run(gate.wait), threads.run(ran.append, "cancelled")
        running.cancel()
        waiting.cancel()
        gate.set()
        assert await threads.run(divmod, 7, 2) == (3, 1)
        with pytest.raises(ZeroDivisionError):
            await threads.run(divmod, 7, 0)

    asyncio.run(scenario())
    assert ran == []


def test_work_may_outlast_its_loop(name):
    threads, gate = Threads(name, most=1), threading.Event()

    async def leave_work_behind():
        threads.run(gate.wait)

    asyncio.run(leave_work_behind())
    gate.set()
    done = threading.Event()
    threads.start(done.set)
    assert done.wait(10)


def test_an_error_keeps_nothing_alive_until_a_collection(name):
    class Body:
        def decode(self):
            raise ValueError

    threads, body = Threads(name), Body()
    reference = weakref.ref(body)
    gc.disable()
    try:
        with pytest.raises(ValueError):
            threads.call(body.decode)
        del body
        wait_for(lambda: reference() is None, 10)
    finally:
        gc.enable()


def test_a_stuck_thread_does_not_keep_the_process_from_ending():
    script = "import time; from jitney_runtime.core.threads import background; background.start(lambda: time.sleep(99))"
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0
