import gc
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from jitney.cli.options import read_settings, with_flags
from jitney_runtime.core.errors import JitneyError

SOME_ROWS_ARE_BAD = 3
INTERRUPTED = 130


@with_flags(["device", "threads", "set", "allow_code"])
def predict(
    target: Annotated[
        str, Argument(metavar="MODEL|URL", help="A model to load, or a running one: http://HOST:PORT/v2/models/NAME.")
    ],
    input_path: Annotated[
        Path, Argument(metavar="INPUT", help="A .jsonl, .csv, .tsv, .parquet or .txt file, or a folder of pictures.")
    ],
    output: Annotated[Path, Argument(metavar="OUTPUT", help="A new .jsonl, .csv or .parquet file.")],
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy a column, such as an id, to the output. May be repeated.")
    ] = None,
    api_key: Annotated[
        str | None, Option(metavar="KEY", envvar="JITNEY_API_KEY", help="Sent as Authorization: Bearer.")
    ] = None,
    **flags: Any,
) -> None:
    """Score every row of a file. If it is stopped, the same command goes on from there."""
    # Imported here, so that the other commands do not wait for them.
    from jitney.bench.endpoint import is_url
    from jitney.score.run import Job, run

    given = [each for name, value in flags.items() for each in _as_flags(name, value)]
    if given and is_url(target):
        flag = given[0].partition("=")[0]
        raise JitneyError(f"{flag} cannot change a server that is already running; give it to that `jitney serve`")
    # It listens on none of these. Kubernetes sets JITNEY_PORT to a URL beside a service of that name.
    settings = read_settings(flags | {"port": 0, "grpc_port": 0, "root_path": ""})
    deciding = {"--device": settings.device, "--set": list(settings.set), "--allow-code": settings.allow_code}
    # Rows are many small lists in no cycles, which the collector would look through again and again.
    gc.freeze()
    gc.set_threshold(100_000)
    try:
        done = run(Job(target, input_path, output, list(dict.fromkeys(keep or ())), api_key, given, deciding))
    except KeyboardInterrupt:
        raise Exit(INTERRUPTED) from None
    if done.bad_rows:
        raise Exit(SOME_ROWS_ARE_BAD)


def _as_flags(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    return [f"--{flag}={each}" for each in (value if isinstance(value, list) else [value]) if each is not None]
