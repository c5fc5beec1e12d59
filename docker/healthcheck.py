"""healthcheck.py [URL]: exits 0 if the server is ready. With no URL, it asks the one in this container."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

TIMEOUT_SECONDS = 5
LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def own_url() -> str:
    scheme = "https" if os.environ.get("JITNEY_TLS_CERT_FILE") else "http"
    host = os.environ.get("JITNEY_HOST") or "127.0.0.1"
    host = LOOPBACK_OF_WILDCARD.get(host, host)
    port = os.environ.get("JITNEY_PORT") or 8000
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def connect(url: str) -> HTTPConnection:
    parts = urlsplit(url)
    if parts.scheme == "http":
        return HTTPConnection(parts.netloc, timeout=TIMEOUT_SECONDS)
    # The certificate names the server as its callers know it, not as we do, and no key is sent.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return HTTPSConnection(parts.netloc, timeout=TIMEOUT_SECONDS, context=context)


def main() -> None:
    url = sys.argv[1] if sys.argv[1:] else own_url()
    connection = connect(url)
    try:
        connection.request("GET", "/v2/health/ready")
        response = connection.getresponse()
        print(response.read().decode())
    except (OSError, HTTPException) as error:
        sys.exit(f"cannot reach {url}: {error}")
    sys.exit(response.status != 200)


if __name__ == "__main__":
    main()
