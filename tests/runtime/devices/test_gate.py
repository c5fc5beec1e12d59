import threading
import time
from concurrent.futures import ThreadPoolExecutor

from jitney_runtime.devices.gate import Gate


def test_many_pass_together_and_whoever_is_alone_meets_nobody_and_is_not_starved():
    gate, inside, crowds, stop = Gate(), [], [], threading.Event()

    def traffic():
        while not stop.is_set():
            with gate.shared():
                inside.append(None)
                crowds.append(len(inside))
                time.sleep(0.001)
                inside.pop()

    with ThreadPoolExecutor(4) as threads:
        for _ in range(4):
            threads.submit(traffic)
        met = []
        for _ in range(30):
            time.sleep(0.003)
            with gate.alone():
                time.sleep(0.001)
                met += inside
        stop.set()
    assert (met, max(crowds) > 1) == ([], True)
