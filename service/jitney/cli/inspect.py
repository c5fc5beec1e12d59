import json
import shlex
import sys
from typing import Annotated
from urllib.parse import quote

import typer

from jitney.cli.describe import as_json, print_models
from jitney.cli.options import Models, flag, read_settings
from jitney.protocols.oip import example_request
from jitney.service import Service
from jitney.settings import Settings
from jitney_runtime.errors import JitneyError
from jitney_runtime.repository.repository import Entry

LONGEST_INLINE_BODY = 4000


def inspect(
    models: Models = None,
    as_data: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    request: Annotated[bool, typer.Option("--request", help="Print only a request body that the model runs.")] = False,
    host: Annotated[str | None, flag("host")] = None,
    port: Annotated[int | None, flag("port")] = None,
    device: Annotated[str | None, flag("device")] = None,
    threads: Annotated[int | None, flag("threads")] = None,
) -> None:
    """Show a model's signature, its device, whether it batches and why, and a curl line to call it with."""
    settings = read_settings(locals())
    service = Service(models or [], settings)
    entries = list(service.repository.entries.values())
    if request and len(entries) > 1:
        raise JitneyError(f"--request needs one model, and there are {len(entries)}")
    service.repository.load_all()
    if request:
        body = _body(entries[0])
        if body is None:
            raise JitneyError(entries[0].failure or "no valid input could be made for this model")
        print(body)
    elif as_data:
        described = [as_json(entry) | {"curl": _curl_line(entry, settings)} for entry in entries]
        print(json.dumps({"models": described}, indent=2))
    else:
        print_models(entries)
        for entry in entries:
            if entry.engine:
                print(f"\n{_curl_line(entry, settings) or f'No valid input could be made for {entry.source.name}.'}")
    if not service.repository.is_ready:
        raise typer.Exit(1)


def _body(entry: Entry) -> str | None:
    example = example_request(entry.engine.report) if entry.engine else None
    return (example and json.dumps(example, separators=(",", ":"))) or None


def _curl_line(entry: Entry, settings: Settings) -> str | None:
    body = _body(entry)
    if body is None:
        return None
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    url = f"http://{host}:{settings.port}/v2/models/{quote(entry.source.name)}/infer"
    if len(body) <= LONGEST_INLINE_BODY:
        return shlex.join(["curl", url, "-d", body])
    make_body = [sys.executable, "-m", "jitney", "inspect", str(entry.source.folder or entry.source.path), "--request"]
    return (
        f"{shlex.join([*make_body, '--device', settings.device])} | {shlex.join(['curl', url, '--data-binary', '@-'])}"
    )
