"""Three replicas behind HAProxy, restarted in turn. Nothing retries, so a lost request shows."""

import contextlib
import time

import pytest

from tests.deploy.load import DIGITS, under_load
from tests.deploy.programs import fetch, free_port, running
from tests.support.servers import serving, wait_for

pytestmark = pytest.mark.deploy

CONFIG = """
defaults
    mode http
    retries 0
    timeout connect 5s
    timeout client 30s
    timeout server 30s
    timeout check 5s
frontend callers
    bind 127.0.0.1:{port}
    default_backend replicas
backend replicas
    balance roundrobin
    option httpchk GET /v2/health/ready
    default-server check inter 1s fall 1 rise 1
"""


def restart_in_turn(folder, *flags):
    front, *ports = (free_port() for _ in range(4))
    servers = "".join(f"    server replica{port} 127.0.0.1:{port}\n" for port in ports)
    (folder / "haproxy.cfg").write_text(CONFIG.format(port=front) + servers)

    def wait_for_traffic(replica):
        wait_for(lambda: time.sleep(0.2) or replica.metric("jitney_requests_total", model="digits", outcome="success"))

    with contextlib.ExitStack() as stack:

        def start(port):
            return stack.enter_context(serving(DIGITS, "--port", port, "--threads", 1, *flags))

        replicas = [start(port) for port in ports]
        stack.enter_context(running("haproxy", "-db", "-f", folder / "haproxy.cfg"))
        wait_for(lambda: fetch(f"http://127.0.0.1:{front}/v2/health/ready")[0] == 200)
        with under_load(front) as outcomes:
            for old in replicas:
                wait_for_traffic(old)
                old.process.terminate()
                assert old.process.wait(60) == 0
                wait_for_traffic(start(old.port))
    print(dict(outcomes))
    return outcomes


def test_no_request_is_lost(tmp_path, lane):
    outcomes = restart_in_turn(tmp_path, "--drain-seconds", 3, *lane)
    assert outcomes.keys() == {"answered"}
    assert outcomes["answered"] > 1000


def test_requests_are_lost_without_the_drain(tmp_path):
    assert restart_in_turn(tmp_path, "--drain-seconds", 0).keys() > {"answered"}
