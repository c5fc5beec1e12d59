"""Every question and order but inference, as HTTP and gRPC both answer it."""

import asyncio
from collections.abc import Collection
from typing import Any

from jitney import __version__
from jitney.protocols.open_inference import metadata
from jitney.serving.service import Service
from jitney_runtime.core.errors import InvalidRequestError, NotReadyError, quote, quote_all
from jitney_runtime.core.turns import in_turns

SERVER = metadata.ServerMetadata(name="jitney", version=__version__, extensions=metadata.EXTENSIONS)


def check_live(service: Service) -> None:
    if broken := [entry.name for entry in service.repository.faulty]:
        raise NotReadyError(f"the server needs a restart, because {quote_all(broken)} failed; its log has the cause")
    if service.why_hopeless:
        raise NotReadyError(f"the server needs a restart, because {service.why_hopeless}; its log has the cause")


def check_ready(service: Service) -> None:
    if reason := "the server is shutting down" if service.draining else service.repository.why_not_ready:
        raise NotReadyError(reason)


def check_model_ready(service: Service, name: str, version: str | None) -> None:
    now = service.repository.entry(name, version).ready_engine().snapshot()
    if now.fault:
        raise NotReadyError("the model has failed, and needs a restart")
    if now.is_returning:
        raise NotReadyError("the model's process has died, and is being restarted")


def model_metadata(service: Service, name: str, version: str | None) -> metadata.ModelMetadata:
    versions = service.repository.versions(name)
    serving = [each for each, entry in versions.entries.items() if entry.engine and version in (None, each)]
    return metadata.model_metadata(versions.named(version).ready_engine().description, serving)


def model_config(service: Service, name: str, version: str | None) -> dict[str, Any]:
    return metadata.model_config(service.repository.entry(name, version).ready_engine().description)


async def statistics(service: Service, name: str | None, version: str | None) -> dict[str, Any]:
    if name is not None:
        service.repository.entry(name, version).ready_engine()
    figures = await service.read_figures(name)
    return {
        "model_stats": [
            metadata.model_statistics(*each.key, each.snapshot.stats, each.requests)
            async for each in in_turns(figures.versions)
            if each.snapshot and version in (None, each.key[1])
        ]
    }


async def index(service: Service, only_ready: bool) -> list[metadata.IndexEntry]:
    return [
        metadata.IndexEntry(name=name, version=version, state=state, reason=reason.encode(errors="replace").decode())
        for name, version, state, reason in await service.repository.index(only_ready)
    ]


async def load(service: Service, name: str, parameters: Collection[str]) -> None:
    if parameters:
        raise InvalidRequestError(
            f"the parameter {quote(min(parameters))} is not supported; a model is loaded only from the repository"
        )
    # A caller that hangs up must not leave the work half done.
    await asyncio.shield(service.repository.load(name))


async def unload(service: Service, name: str, with_dependents: bool) -> None:
    await asyncio.shield(service.repository.unload(name, with_dependents))
