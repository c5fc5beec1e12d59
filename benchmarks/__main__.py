"""Runs jitney beside its peers: each server on one core, the load on another."""

import argparse
import os
import resource
import signal
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.comparison import Plan
from benchmarks.paths import BUILD
from benchmarks.processes import LOAD_CORE, SERVER_CORE, pinned
from benchmarks.results import Result
from benchmarks.servers import ServerError
from benchmarks.works import COMPARISONS, WORKS

SERVERS = ["jitney", "mosec", "triton", "fastapi", "bare"]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--works", nargs="+", choices=WORKS, default=list(WORKS), metavar="WORK", help="%(choices)s (default: all)")
    add("--servers", nargs="+", choices=SERVERS, default=SERVERS, metavar="SERVER", help="%(choices)s (default: all)")
    add("--seconds", type=positive, default=3, help="of each timed run, doubled for MiniLM (default: %(default)s)")
    add("--rounds", type=positive, default=3, help="timed runs of each server (default: %(default)s)")
    add("--overload-seconds", type=positive, default=20, help="of each overload run (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="save every run here, after each work")
    return parser.parse_args()


def prepare_process() -> None:
    # Exiting by an exception lets every server be stopped on the way out.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    # jitney runs with its defaults, whatever the shell has set.
    for name in [name for name in os.environ if name.startswith("JITNEY_")]:
        del os.environ[name]
    # Overload holds thousands of connections, at both ends.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


def main() -> None:
    arguments = parse_arguments()
    if LOAD_CORE == SERVER_CORE:
        sys.exit("the benchmark needs two cores: one for the server and one for the load")
    prepare_process()
    BUILD.mkdir(parents=True, exist_ok=True)
    plan = Plan(list(dict.fromkeys(arguments.servers)), arguments.seconds, arguments.rounds, arguments.overload_seconds)
    results: dict[str, Result] = {}
    try:
        for work in arguments.works:
            if work not in COMPARISONS and "jitney" not in plan.servers:
                print(f"skipping {work}, which is for jitney alone", file=sys.stderr)
                continue
            print(f"running {work}", file=sys.stderr)
            with pinned(LOAD_CORE):
                results[work] = WORKS[work](plan)
            if arguments.json:
                arguments.json.write_bytes(report.to_json(plan, results))
    except ServerError as error:
        sys.exit(str(error))
    finally:
        if results:
            report.print_tables(results)


if __name__ == "__main__":
    main()
