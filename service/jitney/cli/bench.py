from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jitney.cli.options import Set
from jitney_runtime.core.errors import JitneyError, quote

MAX_SECONDS = 3600
MAX_PLANNED_REQUESTS = 10_000_000


def bench(
    target: Annotated[
        str,
        Argument(
            metavar="MODEL|URL",
            help="A model to start a server for, or a running one: http://HOST:PORT/v2/models/NAME.",
        ),
    ],
    concurrency: Annotated[
        str | None,
        Option(metavar="N,...", help="Clients that each wait for their answer.", show_default="1,2,4,...,128"),
    ] = None,
    rate: Annotated[
        str | None, Option(metavar="N,...", help="Requests a second that arrive at random, answered or not.")
    ] = None,
    seconds: Annotated[float | None, Option(help="Length of each step.", show_default="3")] = None,
    input_file: Annotated[
        Path | None,
        Option("--input", metavar="FILE", help="Requests to send in turn, as JSON or JSON Lines.", dir_okay=False),
    ] = None,
    binary: Annotated[bool, Option("--binary", help="Send and receive binary tensors in place of JSON.")] = False,
    api_key: Annotated[
        str | None, Option(metavar="KEY", envvar="JITNEY_API_KEY", help="Sent as Authorization: Bearer.")
    ] = None,
    json_file: Annotated[
        Path | None, Option("--json", metavar="FILE", help="Save the figures.", dir_okay=False)
    ] = None,
    plot_file: Annotated[
        Path | None,
        Option("--plot", metavar="FILE", help="Draw latency against throughput: .png, .svg or .pdf.", dir_okay=False),
    ] = None,
    overrides: Set = None,
    allow_code: Annotated[
        bool, Option("--allow-code", help="Run the model's handler.py or model.py. Also JITNEY_ALLOW_CODE.")
    ] = False,
) -> None:
    """Measure throughput against latency, for a model or for any Open Inference Protocol server."""
    # Imported here, so that the other commands do not wait for them.
    from jitney.bench.load import MAX_CONNECTIONS
    from jitney.bench.run import Options, run
    from jitney.bench.sweep import DEFAULT_SECONDS, Load

    if concurrency is not None and rate is not None:
        raise JitneyError("give --concurrency or --rate, not both")
    if seconds is not None and not 0 < seconds <= MAX_SECONDS:
        raise JitneyError(f"--seconds must be above 0 and at most {MAX_SECONDS}, got {seconds:g}")
    highest_rate = MAX_PLANNED_REQUESTS / (seconds or DEFAULT_SECONDS)
    loads = [Load(concurrency=int(each)) for each in _numbers("--concurrency", concurrency, int, MAX_CONNECTIONS)]
    loads += [Load(rate=each) for each in _numbers("--rate", rate, float, highest_rate)]
    run(target, Options(loads, seconds, input_file, binary, api_key, json_file, plot_file, overrides or [], allow_code))


def _numbers(flag: str, text: str | None, kind: type[int] | type[float], highest: float) -> list[float]:
    try:
        numbers = [] if text is None else [kind(word) for word in text.split(",")]
        if all(0 < number <= highest for number in numbers):
            return numbers
    except ValueError:
        pass
    wanted = "whole numbers" if kind is int else "numbers"
    raise JitneyError(f"{flag} takes {wanted} above 0 and up to {highest:.0f}, such as 1,8,64; got {quote(text or '')}")
