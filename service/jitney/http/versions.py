"""Registers a model's route twice: with a version, and without."""

from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import APIRouter

from jitney.http import openapi

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


def versioned_route(
    router: APIRouter, prefix: str, method: str, suffix: str, **options: Any
) -> Callable[[Endpoint], Endpoint]:
    def register(endpoint: Endpoint) -> Endpoint:
        for version, parameters in (("", []), ("/versions/{version}", [openapi.VERSION_PARAMETER])):
            extra = {"parameters": parameters, **options.get("openapi_extra", {})}
            described = {"responses": openapi.ERRORS, **options, "openapi_extra": extra}
            router.add_api_route(f"{prefix}/models/{{model}}{version}{suffix}", endpoint, methods=[method], **described)
        return endpoint

    return register
