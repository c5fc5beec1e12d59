"""Runs jitney beside its peers, with each server on one core and the load on another."""

import argparse
import os
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path

from benchmarks import plot, report, results_file
from benchmarks.comparison import Plan
from benchmarks.paths import BUILD
from benchmarks.processes import LOAD_CORE, SERVER_CORE, pinned
from benchmarks.results import PEERS, Result
from benchmarks.servers import ServerError
from benchmarks.works import WORKS
from jitney.bench.load import allow_many_connections
from jitney.bench.plot import check as check_plot
from jitney_runtime.core.errors import JitneyError

SERVERS = ["jitney", *PEERS, "bare"]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def executable(text: str) -> Path:
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a program; name one such as OTHER/.venv/bin/jitney")
    return Path(found).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    works_help = "%(choices)s (default: all; with none, --json is only shown and drawn)"
    add("--works", nargs="*", choices=WORKS, default=list(WORKS), metavar="WORK", help=works_help)
    add("--servers", nargs="+", choices=SERVERS, default=SERVERS, metavar="SERVER", help="%(choices)s (default: all)")
    add("--baseline", type=executable, metavar="PROGRAM", help="another checkout's jitney, to time as one more server")
    add("--seconds", type=positive, default=2, help="of each timed run, twice that for MiniLM (default: %(default)s)")
    add("--rounds", type=positive, default=3, help="timed runs of each server (default: %(default)s)")
    add("--overload-seconds", type=positive, default=10, help="of each overload run (default: %(default)s)")
    new_file = BUILD / "results" / time.strftime("%Y%m%d-%H%M%S.json")
    json_help = "save here after each work, keeping the file's other works (default: a new file under build/bench)"
    add("--json", type=Path, default=new_file, metavar="FILE", help=json_help)
    add("--plot", type=Path, metavar="FILE", help="draw the comparisons in --json after each work: .png, .svg or .pdf")
    return parser.parse_args()


def check_machine(works: list[str]) -> None:
    if LOAD_CORE == SERVER_CORE:
        raise JitneyError("the benchmark needs two cores: one for the server and one for the load")
    packages = {"wrk": "wrk", "setpriv": "util-linux"}
    if "grpc" in works:
        packages["h2load"] = "nghttp2-client"
    for program, package in packages.items():
        if not shutil.which(program):
            raise JitneyError(f"the benchmark needs {program}; install the {package} package")


def prepare_process() -> None:
    # Leaving by an exception is what stops the servers.
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: sys.exit("interrupted"))
    # jitney runs with its defaults, whatever the shell has set.
    for name in [name for name in os.environ if name.startswith("JITNEY_")]:
        del os.environ[name]
    allow_many_connections()


def run_work(work: str, plan: Plan) -> Result | None:
    """None if it failed."""
    print(f"running {work}", file=sys.stderr)
    started = time.monotonic()
    try:
        with pinned(LOAD_CORE):
            result = WORKS[work].run(plan)
    except Exception as error:
        print(f"{work} failed: {error if isinstance(error, ServerError) else traceback.format_exc()}", file=sys.stderr)
        return None
    result.conditions = report.conditions(plan, time.monotonic() - started)
    return result


def run_all(works: list[str], plan: Plan, json_file: Path, plot_file: Path | None) -> list[str]:
    """Returns the works that failed."""
    results, failed = results_file.read(json_file), []
    for work in works:
        own_plan = plan.only(*WORKS[work].servers)
        if not own_plan.servers:
            print(f"skipping {work}, which is for {', '.join(WORKS[work].servers)}", file=sys.stderr)
        elif result := run_work(work, own_plan):
            results[work] = result
            results_file.write(json_file, results)
            report.print_work(work, result)
            if plot_file:
                plot.draw(results, plot_file)
        else:
            failed.append(work)
    if results:
        report.print_summary(results)
        print(f"The results are in {json_file}")
    return failed


def main() -> None:
    arguments = parse_arguments()
    servers = list(dict.fromkeys(arguments.servers))
    if arguments.baseline:
        servers.insert(1, "baseline")
    plan = Plan(
        servers,
        arguments.seconds,
        arguments.rounds,
        arguments.overload_seconds,
        arguments.baseline,
    )
    if arguments.plot:
        check_plot(arguments.plot)
    if arguments.works:
        check_machine(arguments.works)
    elif not arguments.json.exists():
        raise JitneyError("name some works, or a file of earlier results with --json")
    prepare_process()
    for folder in [BUILD, *(file.parent for file in (arguments.json, arguments.plot) if file)]:
        folder.mkdir(parents=True, exist_ok=True)
    if arguments.plot and not arguments.works:
        plot.draw(results_file.read(arguments.json), arguments.plot)
    if failed := run_all(arguments.works, plan, arguments.json, arguments.plot):
        raise JitneyError(f"these works failed: {' '.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except JitneyError as error:
        sys.exit(str(error))
