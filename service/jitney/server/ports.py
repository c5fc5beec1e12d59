"""The sockets that a server listens on, and what can be checked before it does."""

import importlib.util
import ipaddress
import logging
import socket
import ssl
from collections.abc import Iterable

from jitney.serving.keys import Keys
from jitney.settings import Settings
from jitney_runtime.core.errors import JitneyError

BACKLOG = 4096

log = logging.getLogger(__name__)


def check_transports(settings: Settings) -> None:
    if settings.grpc_port is not None and importlib.util.find_spec("grpc_health") is None:
        raise JitneyError("--grpc-port needs the grpc extra: run `pip install '.[grpc]'` in jitney's checkout")
    certificate, key = settings.tls_cert_file, settings.tls_key_file
    if (certificate is None) != (key is None):
        raise JitneyError("TLS needs both --tls-cert-file and --tls-key-file")
    try:
        if certificate is not None:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise JitneyError(
            f"cannot use {certificate} and {key} for TLS ({error.strerror}): "
            "they must be a certificate and its key, in PEM, with no password"
        ) from error


def listen(host: str, port: int, is_shared: bool = False) -> socket.socket:
    """The kernel spreads connections over the sockets that share a port."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        # Python's own default would keep IPv4 callers out of `::`.
        is_both = address[0] == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(
            address[:2], family=family, backlog=BACKLOG, reuse_port=is_shared, dualstack_ipv6=is_both
        )
    except OSError as error:
        raise JitneyError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port"
        ) from error


def reserve(host: str, port: int) -> socket.socket:
    """Holds a port for fronts to share, and takes no connection itself. Raises if another server has it."""
    with listen(host, port) as alone:
        family, address = alone.family, alone.getsockname()
    holder = socket.socket(family)
    if address[0] == "::" and socket.has_dualstack_ipv6():
        holder.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)  # whatever the system's default
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
    # On, to bind beside an earlier server's closed connections. Then off, so that no later server binds beside this.
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    holder.bind(address)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)
    return holder


def grpc_error(host: str, port: int) -> JitneyError:
    return JitneyError(f"cannot listen on {host}:{port} for gRPC; choose another --grpc-port")


def in_brackets(address: str) -> str:
    return f"[{address}]" if ":" in address else address


def url_of(bound: socket.socket, settings: Settings) -> str:
    address, port = bound.getsockname()[:2]
    return f"{'https' if settings.tls_cert_file else 'http'}://{in_brackets(address)}:{port}"


def log_listening(
    bound: socket.socket, grpc_port: int | None, models: Iterable[str], settings: Settings, keys: Keys
) -> None:
    log.info("listening", extra={"url": url_of(bound, settings), "grpc_port": grpc_port, "models": list(models)})
    warn_if_open(bound.getsockname()[0], keys)


def warn_if_open(address: str, keys: Keys) -> None:
    if not keys.are_required and not ipaddress.ip_address(address).is_loopback:
        log.warning("anyone who can reach this address can use the models; set --api-key", extra={"host": address})
