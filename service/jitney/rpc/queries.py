"""Every gRPC call but inference. Each takes its request, and gives its response as a dict."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from google.protobuf import json_format

from jitney.protocols.open_inference.grpc_infer import parse
from jitney.rpc.contexts import Context, abort, headers_of, read_message
from jitney.serving import management
from jitney.serving.call import count_refusal
from jitney.serving.failures import ForbiddenError, UnauthorizedError
from jitney.serving.service import Service
from jitney_runtime.core.errors import JitneyError, NotFoundError, NotReadyError
from jitney_runtime.core.messages import messages
from jitney_runtime.core.turns import in_turns

# Past --max-grpc-calls, so that inference cannot crowd out the probes.
SPARE_READS = 16

log = logging.getLogger(__name__)


class Query(NamedTuple):
    request: Any
    response: Any
    answer: Callable[[Service, Any], Awaitable[dict[str, Any]]]
    key: Literal["none", "api", "admin"] = "api"


async def serve_query(service: Service, query: Query, _: Any, context: Context) -> bytes:
    authorization = headers_of(context).get(b"authorization")
    try:
        if query.key != "none":
            (service.keys.check_admin if query.key == "admin" else service.keys.check)(authorization)
        request = parse(query.request, await read_message(service, context, SPARE_READS))
        response = await _serialize(await query.answer(service, request), query.response)
    except Exception as error:
        if not isinstance(error, JitneyError):
            log.exception("a gRPC call failed unexpectedly")
        elif isinstance(error, UnauthorizedError | ForbiddenError):
            count_refusal(service, headers_of(context), error)
        await abort(context, error)
    return response


async def _serialize(answer: dict[str, Any], message: Any) -> bytes:
    """A list may have an item for each of many models. Messages that are written end to end are read as one."""
    lists = {field: items for field, items in answer.items() if isinstance(items, list)}
    parts = [{field: value for field, value in answer.items() if field not in lists}]
    parts += [{field: [item]} for field, items in lists.items() for item in items]
    return b"".join([json_format.ParseDict(part, message()).SerializeToString() async for part in in_turns(parts)])


def passes(check: Callable[..., None], *arguments: Any) -> bool:
    try:
        check(*arguments)
    except (NotFoundError, NotReadyError):
        return False
    return True


async def _live(service: Service, request: Any) -> dict[str, Any]:
    return {"yes": passes(management.check_live, service)}


async def _ready(service: Service, request: Any) -> dict[str, Any]:
    return {"yes": passes(management.check_ready, service)}


async def _model_ready(service: Service, request: Any) -> dict[str, Any]:
    return {"yes": passes(management.check_model_ready, service, request.name, request.version or None)}


async def _server_metadata(service: Service, request: Any) -> dict[str, Any]:
    return management.SERVER.model_dump()


async def _model_metadata(service: Service, request: Any) -> dict[str, Any]:
    return management.model_metadata(service, request.name, request.version or None).model_dump()


async def _config(service: Service, request: Any) -> dict[str, Any]:
    return {"config": management.model_config(service, request.name, request.version or None)}


async def _statistics(service: Service, request: Any) -> dict[str, Any]:
    return await management.statistics(service, request.name or None, request.version or None)


async def _index(service: Service, request: Any) -> dict[str, Any]:
    return {"models": [each.model_dump() for each in await management.index(service, request.ready)]}


async def _load(service: Service, request: Any) -> dict[str, Any]:
    await management.load(service, request.model_name, list(request.parameters))
    return {}


async def _unload(service: Service, request: Any) -> dict[str, Any]:
    await management.unload(service, request.model_name, request.parameters["unload_dependents"].bool_param)
    return {}


QUERIES = {
    "ServerLive": Query(messages.Empty, messages.Verdict, _live, "none"),
    "ServerReady": Query(messages.Empty, messages.Verdict, _ready, "none"),
    "ModelReady": Query(messages.NamesModel, messages.Verdict, _model_ready, "none"),
    "ServerMetadata": Query(messages.Empty, messages.ServerMetadata, _server_metadata),
    "ModelMetadata": Query(messages.NamesModel, messages.ModelMetadata, _model_metadata),
    "ModelConfig": Query(messages.NamesModel, messages.ConfigResponse, _config),
    "ModelStatistics": Query(messages.NamesModel, messages.StatisticsResponse, _statistics),
    "RepositoryIndex": Query(messages.IndexRequest, messages.IndexResponse, _index),
    "RepositoryModelLoad": Query(messages.LoadRequest, messages.Empty, _load, "admin"),
    "RepositoryModelUnload": Query(messages.LoadRequest, messages.Empty, _unload, "admin"),
}
