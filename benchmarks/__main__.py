"""Runs jitney beside its peers: each server on one core, the load on another."""

import argparse
import os
import signal
import sys
import time
from pathlib import Path

from benchmarks import plot, report
from benchmarks.comparison import Plan
from benchmarks.paths import BUILD
from benchmarks.processes import LOAD_CORE, SERVER_CORE, pinned
from benchmarks.results import Result
from benchmarks.servers import ServerError
from benchmarks.works import COMPARISONS, DEFAULT_WORKS, WORKS
from jitney.bench.load import allow_many_connections
from jitney.bench.plot import check as check_plot
from jitney_runtime.errors import JitneyError

SERVERS = ["jitney", "mosec", "triton", "fastapi", "bare"]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    works_help = "%(choices)s (default: all but soak)"
    add("--works", nargs="+", choices=WORKS, default=DEFAULT_WORKS, metavar="WORK", help=works_help)
    add("--servers", nargs="+", choices=SERVERS, default=SERVERS, metavar="SERVER", help="%(choices)s (default: all)")
    add("--seconds", type=positive, default=2, help="of each timed run, more for slow models (default: %(default)s)")
    add("--rounds", type=positive, default=3, help="timed runs of each server (default: %(default)s)")
    add("--overload-seconds", type=positive, default=10, help="of each overload run (default: %(default)s)")
    add("--soak-seconds", type=positive, default=600, help="of the soak (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="save every run here, after each work")
    add("--plot", type=Path, metavar="FILE", help="draw the comparisons here: .png, .svg or .pdf")
    return parser.parse_args()


def prepare_process() -> None:
    # Exiting by an exception lets every server be stopped on the way out.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    # jitney runs with its defaults, whatever the shell has set.
    for name in [name for name in os.environ if name.startswith("JITNEY_")]:
        del os.environ[name]
    allow_many_connections()


def main() -> None:
    arguments = parse_arguments()
    if LOAD_CORE == SERVER_CORE:
        sys.exit("the benchmark needs two cores: one for the server and one for the load")
    prepare_process()
    BUILD.mkdir(parents=True, exist_ok=True)
    servers = list(dict.fromkeys(arguments.servers))
    plan = Plan(servers, arguments.seconds, arguments.rounds, arguments.overload_seconds, arguments.soak_seconds)
    results: dict[str, Result] = {}
    try:
        if arguments.plot:
            check_plot(arguments.plot)
        for work in arguments.works:
            if work not in COMPARISONS and "jitney" not in plan.servers:
                print(f"skipping {work}, which is for jitney alone", file=sys.stderr)
                continue
            print(f"running {work}", file=sys.stderr)
            started = time.monotonic()
            with pinned(LOAD_CORE):
                results[work] = WORKS[work](plan)
            print(f"{work} took {time.monotonic() - started:.0f} s", file=sys.stderr)
            if arguments.json:
                arguments.json.write_bytes(report.to_json(plan, results))
        if arguments.plot:
            plot.draw(results, arguments.plot)
    except (ServerError, JitneyError) as error:
        sys.exit(str(error))
    finally:
        if results:
            report.print_tables(results)


if __name__ == "__main__":
    main()
