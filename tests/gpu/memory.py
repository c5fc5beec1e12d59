"""The memory that a server on the stand-in holds."""

import time


def held(server):
    """Bytes on the first GPU, and pinned bytes."""
    counts = server.gpu.counts()
    return counts.device_bytes[0], counts.pinned_bytes


def assert_comes_to_hold(server, expected):
    """Memory is freed in the background, so this allows some time."""
    deadline = time.monotonic() + 20
    while (found := held(server)) != expected:
        assert time.monotonic() < deadline, f"the server holds {found}, not {expected}"
        time.sleep(0.02)
