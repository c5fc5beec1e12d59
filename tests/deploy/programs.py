"""Running other people's programs, on loopback."""

import contextlib
import random
import socket
import ssl
import subprocess
import tempfile
import urllib.error
import urllib.request

from tests.support.outside import tool


def attempt(name, *arguments, timeout=120, **options):
    command = [tool(name), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def run(name, *arguments, **options):
    result = attempt(name, *arguments, **options)
    assert result.returncode == 0, (result.stdout + result.stderr)[-6000:]
    return result.stdout


@contextlib.contextmanager
def running(name, *arguments, **options):
    """The end of its output is printed afterwards, where pytest shows it on a failure."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([tool(name), *map(str, arguments)], stdout=log, stderr=log, **options)
        try:
            yield process
        finally:
            process.kill()
            process.wait()
            log.seek(0)
            print(f"--- {name}\n{log.read()[-4000:]}")


def free_port():
    """Below the range of outgoing connections, so that none takes it while its server starts or restarts."""
    for port in random.SystemRandom().sample(range(15000, 32000), 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


def fetch(url, body=None, headers=None):
    """(status, body), with status 0 if nothing answers. Like a kubelet, it accepts any certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    request = urllib.request.Request(url, body, {"Content-Type": "application/json", **(headers or {})})
    try:
        with opener.open(request, timeout=30) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()
    except OSError:
        return 0, b""
