"""The gRPC server, on the loop that HTTP uses, so that the two share each model's queue."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from jitney.rpc import inference
from jitney.rpc.contexts import Context
from jitney.rpc.queries import QUERIES, passes, serve_query
from jitney.serving import management
from jitney.serving.service import Service

SERVICE = "inference.GRPCInferenceService"
HEALTH_POLL_SECONDS = 0.2
HEALTH_CHECKS = {"": management.check_ready, SERVICE: management.check_ready, "live": management.check_live}


async def start(service: Service, address: str, is_shared: bool) -> tuple[grpc.aio.Server, int]:
    """The running server, and its port. Raises RuntimeError if it cannot listen."""
    settings = service.settings
    stall_ms = int(min(max(settings.max_upload_seconds, 2) * 1000, 2**31 - 1))
    options = {
        "grpc.max_receive_message_length": min(settings.max_body_bytes, 2**31 - 1),
        "grpc.max_send_message_length": -1,
        "grpc.so_reuseport": int(is_shared),  # by default a second server would silently share the port
        # Clients with keep-alive pings on would otherwise be cut off.
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.min_ping_interval_without_data_ms": 5000,
        # A caller that has stopped reading answers no ping, and is cut off with its unsent replies.
        "grpc.keepalive_time_ms": stall_ms // 2,
        "grpc.keepalive_timeout_ms": stall_ms // 2,
        "grpc.http2.ping_timeout_ms": stall_ms // 2,
        "grpc.http2.max_pings_without_data": 0,
    }
    server = grpc.aio.server(options=list(options.items()))
    # As streams, the calls reach us before their messages do, so a key is checked first.
    unary: dict[str, Any] = {name: partial(serve_query, service, query) for name, query in QUERIES.items()}
    unary["ModelInfer"] = inference.Unary(service).infer
    handlers: dict[str, Any] = {name: grpc.stream_unary_rpc_method_handler(each) for name, each in unary.items()}
    handlers["ModelStreamInfer"] = grpc.stream_stream_rpc_method_handler(partial(inference.stream, service))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
    health_pb2_grpc.add_HealthServicer_to_server(_Health(service), server)
    if settings.tls_cert_file and settings.tls_key_file:
        pair = (settings.tls_key_file.read_bytes(), settings.tls_cert_file.read_bytes())
        port = server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
    else:
        port = server.add_insecure_port(address)
    await server.start()
    return server, port


class _Health(health_pb2_grpc.HealthServicer):  # type: ignore[misc]
    """gRPC's standard health service. The base class answers UNIMPLEMENTED to any call that a later release adds."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def Check(self, request: Any, context: Context) -> Any:
        response = self._status(request.service)
        if response.status == response.SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, f'the services are "", "live" and "{SERVICE}"')
        return response

    async def List(self, request: Any, context: Context) -> Any:
        """Only newer releases of grpcio-health-checking know this call, and its messages."""
        return health_pb2.HealthListResponse(statuses={name: self._status(name) for name in HEALTH_CHECKS})

    async def Watch(self, request: Any, context: Context) -> AsyncIterator[Any]:
        last = None
        while True:
            is_last = self._service.draining  # an open stream would hold up the exit
            if (response := self._status(request.service)) != last:
                yield (last := response)
            if is_last:
                return
            await asyncio.sleep(HEALTH_POLL_SECONDS)

    def _status(self, name: str) -> Any:
        check = HEALTH_CHECKS.get(name)
        if check is None:
            return health_pb2.HealthCheckResponse(status="SERVICE_UNKNOWN")
        status = "SERVING" if passes(check, self._service) else "NOT_SERVING"
        return health_pb2.HealthCheckResponse(status=status)
