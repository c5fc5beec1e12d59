"""Which model a call to /invocations is for, since its path may name none."""

from urllib.parse import parse_qsl

from jitney.protocols.predicting.invocations import TARGET_MODEL, InvocationsDecoder
from jitney.protocols.wire import QUERY, Headers
from jitney.serving.call import Route, Target
from jitney.serving.service import Service
from jitney_runtime.core.errors import InvalidRequestError, NotReadyError, quote_all


def invocation_route(service: Service, headers: Headers, endpoint: str | None = None) -> Route:
    """It holds good when models come and go."""
    # SageMaker names a model by its archive.
    in_header = headers.get(TARGET_MODEL, b"").decode(errors="replace").removesuffix(".tar.gz")
    in_query = dict(parse_qsl(headers.get(QUERY, b"").decode(errors="replace"))).get("model")
    names = {name for name in (in_header, in_query) if name}

    def find_target(body: bytes) -> Target:
        if names:
            raise InvalidRequestError(f"the call names two models, {quote_all(sorted(names))}")
        served = list(service.repository.models)
        if not served:
            raise NotReadyError(service.repository.why_not_ready or "no model is loaded")
        if len(served) > 1:
            raise InvalidRequestError(
                f"several models are served, so name one with ?model=NAME or the header X-Amzn-SageMaker-Target-Model: "
                f"{quote_all(served)}"
            )
        return Target(served[0])

    if len(names) == 1:
        return Route(InvocationsDecoder, Target(min(names)))
    return Route(InvocationsDecoder, Target(endpoint) if endpoint and not names else find_target)
