import base64
import io
import json
import logging
import shlex
import sys
from typing import Annotated, Any
from urllib.parse import quote

import typer

from jitney.cli.describe import as_json, print_models
from jitney.cli.options import Models, read_settings, with_flags
from jitney.protocols.open_inference.oip import example_request
from jitney.server.models import open_keeper
from jitney.settings import Settings
from jitney_runtime.core.description import Description
from jitney_runtime.core.errors import JitneyError
from jitney_runtime.repository.keeper import Kept
from jitney_runtime.sources.hub import is_address

LONGEST_INLINE_BODY = 4000
_NO_ROWS = '{"instances": []}'
_UNSET = dict.fromkeys(("watch", "admin_key", "admin_key_file", "api_key_file", "otlp_endpoint"))


@with_flags(["host", "port", "device", "threads", "set", "allow_code"])
def inspect(
    models: Models = None,
    as_data: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    request: Annotated[bool, typer.Option("--request", help="Print only a request body that the model runs.")] = False,
    **flags: Any,
) -> None:
    """Show a model's signature, its device, whether it batches and why, and a curl line to call it with."""
    # It serves nothing, so a server's settings in the environment must not reach it.
    settings = read_settings(flags).model_copy(update=_UNSET)
    logging.disable(logging.ERROR)  # the table has every failure
    keeper = open_keeper(models or [], settings)
    keeper.load_all()
    for note in keeper.skipped:
        print(f"jitney: skipped: {note}", file=sys.stderr)
    entries = [keeper.kept[each.name][each.version] for each in keeper.entries]
    stable = [keeper.kept[name][versions.stable.version] for name, versions in keeper.models.items()]
    if request:
        if len(stable) > 1:
            raise JitneyError(f"--request needs one model, and there are {len(stable)}")
        body = _body(stable[0])
        if body is None:
            raise JitneyError(stable[0].failure or _why_no_input(stable[0]))
        print(body)
    elif as_data:
        described = [
            as_json(entry, entry.source.address or str(entry.source.path)) | {"curl": _curl_line(entry, settings)}
            for entry in entries
        ]
        print(json.dumps({"models": described}, indent=2))
    else:
        print_models(entries)
        for entry in stable:
            if entry.engine:
                print(f"\n{_curl_line(entry, settings) or f'No valid input could be made for {entry.name}.'}")
    if any(entry.problem for entry in entries):
        raise typer.Exit(1)


def _why_no_input(entry: Kept) -> str:
    if entry.engine and entry.engine.description.handler:
        return 'only its handler knows what a row is; give bench a body such as {"instances": [ROW]} with --input'
    return "no valid input could be made for this model"


def _body(entry: Kept) -> str | None:
    example = example_request(entry.engine.description) if entry.engine else None
    return (example and json.dumps(example, separators=(",", ":"))) or None


def _curl_line(entry: Kept, settings: Settings) -> str | None:
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    server = f"{'https' if settings.tls_cert_file else 'http'}://{host}:{settings.port}"
    source = entry.source
    # The shell fills the key in, so that it is never printed.
    curl = 'curl -H "Authorization: Bearer $JITNEY_API_KEY"' if settings.api_key else "curl"
    if entry.engine and (handler := entry.engine.description.handler) and handler.reads:
        # Only the handler knows what a row is, and an empty list is a request that any handler takes.
        return f"{curl} {shlex.join([f'{server}/v1/models/{quote(source.name)}:predict', '-d', _NO_ROWS])}"
    if entry.engine and (example := _task_example(entry.engine.description)):
        return f"{curl} {shlex.join([server + example[0], '-d', json.dumps(example[1])])}"
    body, url = _body(entry), f"{server}/v2/models/{quote(source.name)}/infer"
    if body is None:
        return None
    if len(body) <= LONGEST_INLINE_BODY:
        return f"{curl} {shlex.join([url, '-d', body])}"
    model = (source.address if source.address and is_address(source.address) else None) or str(
        source.folder if source.folder and source.folder.name == source.name else source.path
    )
    make_body = [sys.executable, "-m", "jitney", "inspect", model, "--request", "--device", settings.device]
    make_body += ["--allow-code"] if settings.allow_code else []
    make_body += [f"--set={each}" for each in settings.set]
    return f"{shlex.join(make_body)} | {curl} {shlex.join([url, '--data-binary', '@-'])}"


def _task_example(description: Description) -> tuple[str, dict[str, Any]] | None:
    name, task = description.name, description.task
    if task is None:
        return None
    predict = f"/v1/models/{quote(name)}:predict"
    if task.name == "embed":
        return "/v1/embeddings", {"model": name, "input": "A shared taxi"}
    if task.name == "rerank":
        return "/rerank", {"model": name, "query": "What is a jitney?", "texts": ["A bird", "A shared taxi"]}
    if task.name == "entities":
        return predict, {"instances": ["Ada Lovelace lived in London"]}
    if task.name == "answer":
        return predict, {"instances": [{"question": "What is a jitney?", "context": "It is a shared taxi."}]}
    if task.reader.kind == "sparse rows":
        has_others = len(description.signature.required) > 1
        return None if has_others else (predict, {"instances": [{"indices": [0], "values": [1.0]}]})
    return predict, {"instances": ["A shared taxi" if task.reader.kind == "texts" else {"b64": _grey_picture()}]}


def _grey_picture() -> str:
    from PIL import Image

    Image.new("L", (1, 1), 128).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
