"""Every question and order but inference, as HTTP and gRPC both answer it."""

import asyncio
from collections.abc import Collection
from typing import Any

from jitney import __version__
from jitney.protocols import metadata
from jitney.serving.failures import OUTCOMES
from jitney.serving.service import Service
from jitney.telemetry.metrics import Figures, VersionFigures
from jitney_runtime.core.errors import InvalidRequestError, NotReadyError, quote, quote_all

SERVER = metadata.ServerMetadata(name="jitney", version=__version__, extensions=metadata.EXTENSIONS)


def check_live(service: Service) -> None:
    if broken := [entry.name for entry in service.repository.faulty]:
        raise NotReadyError(f"the server needs a restart, because {quote_all(broken)} failed; its log has the cause")


def check_ready(service: Service) -> None:
    if reason := "the server is shutting down" if service.draining else service.repository.why_not_ready:
        raise NotReadyError(reason)


def check_model_ready(service: Service, name: str, version: str | None) -> None:
    if service.repository.entry(name, version).ready_engine().snapshot().fault:
        raise NotReadyError("the model has failed, and needs a restart")


def model_metadata(service: Service, name: str, version: str | None) -> metadata.ModelMetadata:
    versions = service.repository.versions(name)
    serving = [each for each, entry in versions.entries.items() if entry.engine and version in (None, each)]
    return metadata.model_metadata(versions.named(version).ready_engine().description, serving)


def model_config(service: Service, name: str, version: str | None) -> dict[str, Any]:
    return metadata.model_config(service.repository.entry(name, version).ready_engine().description)


def statistics(service: Service, name: str | None, version: str | None) -> dict[str, Any]:
    if name is not None:
        service.repository.entry(name, version).ready_engine()
    entries = service.repository.entries if name is None else service.repository.versions(name).entries.values()
    return {
        "model_stats": [
            metadata.model_statistics(entry.engine.description, entry.engine.snapshot().stats, entry.requests)
            for entry in entries
            if entry.engine and version in (None, entry.version)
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


def read_figures(service: Service) -> Figures:
    repository = service.repository
    versions = [
        VersionFigures(entry, entry.engine.snapshot() if entry.engine else None) for entry in repository.entries
    ]
    return Figures(versions, OUTCOMES, service.unknown_model_counts, service.body_bytes, repository.read_gpus())
