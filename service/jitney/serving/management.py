"""Every question and order but inference, as HTTP and gRPC both answer it."""

import asyncio
from collections.abc import Collection
from typing import Any

from jitney import __version__
from jitney.protocols import metadata
from jitney.serving.service import Service
from jitney_runtime.core.errors import InvalidRequestError, NotReadyError, quote, quote_all
from jitney_runtime.core.repository import Entry

SERVER = metadata.ServerMetadata(name="jitney", version=__version__, extensions=metadata.EXTENSIONS)


def check_live(service: Service) -> None:
    if broken := [entry.source.name for entry in service.repository.faulty]:
        raise NotReadyError(f"the server needs a restart, because {quote_all(broken)} failed; its log has the cause")


def check_ready(service: Service) -> None:
    if reason := "the server is shutting down" if service.draining else service.repository.why_not_ready:
        raise NotReadyError(reason)


def check_model_ready(service: Service, name: str, version: str | None) -> None:
    if service.repository.entry(name, version).ready_engine().fault:
        raise NotReadyError("the model has failed, and needs a restart")


def model_metadata(service: Service, name: str, version: str | None) -> metadata.ModelMetadata:
    versions = service.repository.versions(name)
    serving = [each for each, entry in versions.entries.items() if entry.engine and version in (None, each)]
    return metadata.model_metadata(versions.named(version).ready_engine().report, serving)


def model_config(service: Service, name: str, version: str | None) -> dict[str, Any]:
    return metadata.model_config(service.repository.entry(name, version).ready_engine().report)


def statistics(service: Service, name: str | None, version: str | None) -> dict[str, Any]:
    if name is not None:
        service.repository.entry(name, version).ready_engine()
    entries = service.repository.entries if name is None else service.repository.versions(name).entries.values()
    return {
        "model_stats": [
            metadata.model_statistics(entry.engine.report, entry.engine.stats, entry.requests)
            for entry in entries
            if entry.engine and version in (None, entry.source.version)
        ]
    }


async def index(service: Service, only_ready: bool) -> list[metadata.IndexEntry]:
    listings = {} if only_ready else await asyncio.to_thread(service.keeper.catalog.glance)
    states = {
        (name, version): ("UNAVAILABLE", "unloaded" if name in service.keeper.unloaded else "not loaded")
        for name, listing in listings.items()
        for version in listing.present
    }
    states |= {(each.report.name, each.report.version): ("UNLOADING", "") for each in service.repository.retiring}
    states |= {(entry.source.name, entry.source.version): _state(entry) for entry in service.repository.entries}
    return [
        metadata.IndexEntry(name=name, version=version, state=state, reason=reason)
        for (name, version), (state, reason) in sorted(states.items(), key=lambda item: (item[0][0], int(item[0][1])))
        if state == "READY" or not only_ready
    ]


async def load(service: Service, name: str, parameters: Collection[str]) -> None:
    if parameters:
        raise InvalidRequestError(
            f"the parameter {quote(min(parameters))} is not supported; a model is loaded only from the repository"
        )
    # A caller that hangs up must not leave the work half done.
    await asyncio.shield(service.keeper.load(name))


async def unload(service: Service, name: str, with_dependents: bool) -> None:
    await asyncio.shield(service.keeper.unload(name, with_dependents))


def _state(entry: Entry) -> tuple[str, str]:
    reason = entry.problem or (entry.failure and f"the last reload failed: {entry.failure}") or ""
    return entry.state.upper(), reason.encode(errors="replace").decode()
