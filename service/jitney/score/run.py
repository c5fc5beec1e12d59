"""From a model or a URL, and an input, to a whole output."""

import os
import re
import secrets
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jitney.bench import local_server
from jitney.bench.endpoint import Endpoint, is_url
from jitney.score import files, model_files
from jitney.score.client import Client
from jitney.score.forms import columns_read, find_form
from jitney.score.progress import Progress, per_second
from jitney.score.rows import Input
from jitney.score.scoring import Scoring
from jitney.score.unfinished import CannotResumeError, Done, State, Unfinished
from jitney.score.witness import ModelChangedError
from jitney_runtime.core.errors import JitneyError, quote_all

_is_like_an_address = re.compile(r"[\w.-]+:\d+(/.*)?").fullmatch


@dataclass(frozen=True)
class Job:
    target: str
    input: Path
    output: Path
    keep: list[str]
    api_key: str | None
    flags: list[str]  # for a server of its own
    settings: dict[str, Any]  # those that may change an answer, whether from flags or from the environment


def run(job: Job) -> Done:
    files.check_output(job.output, job.input)
    work, progress = Unfinished(job.output), Progress()
    try:
        with work.held():
            state = work.load()
            if state and work.is_published(state):
                done, speed = state.done, ""
            elif os.path.lexists(job.output):
                raise work.in_the_way()
            else:
                with _saying_what_is_saved(work, progress):
                    done, speed = _score(job, work, state, progress)
            _summarise(done, speed, job.output, progress)
            work.remove()
    except OSError as error:
        raise JitneyError(f"cannot use {error.filename or work.folder}: {error.strerror or error}") from error
    return done


def _score(job: Job, work: Unfinished, state: State | None, progress: Progress) -> tuple[Done, str]:
    source = files.open_input(job.input, job.keep)
    keep = _names_in_output([*source.own_kept, *job.keep])
    for note in source.notes:
        progress.say(note)

    def on_log_error(text: str) -> None:
        # In a run that went well, it came from asking how the model takes its rows.
        if not (state and state.result and not state.done.bad_rows):
            progress.say(text)

    # The input is read for its fingerprint while the model loads.
    with ThreadPoolExecutor(1) as pool:
        fingerprint = pool.submit(source.fingerprint)
        with _connected(job, progress, on_log_error) as client:
            facts = {"the input": fingerprint.result(), "--keep": job.keep} | _facts_of_model(job, client)
            if state:
                _check_resumable(state, facts, client, work)
                progress.say(f"Resuming after row {state.done.rows:,}")
            else:
                state = State(facts, find_form(client, source, job.keep))
            read = columns_read(source, state.form)
            if not source.has_plain_rows and read != [name for name in source.columns if name not in job.keep]:
                progress.say(f"The model reads {quote_all(read)}")
            started, rows_before = time.monotonic(), state.done.rows
            try:
                _complete(work, state, client, source, keep, progress)
            except ModelChangedError as error:
                raise work.refusal(str(error)) from error
            rows, seconds = state.done.rows - rows_before, time.monotonic() - started
    return state.done, f"; {seconds:.2f} s, {per_second(rows / seconds)}" if rows else ""


def _complete(
    work: Unfinished, state: State, client: Client, source: Input, keep: dict[str, str], progress: Progress
) -> None:
    def ask_headings() -> list[str]:
        return state.witnesses[0].headings(client) if state.witnesses else []

    work.cut_to(state.done)
    scoring = Scoring(client, source, keep, work, state, progress)
    if table := files.table_output(work, source.path, keep, ask_headings):
        with closing(table):
            table.catch_up()
            scoring.run(table.add)
            table.finish()
    else:
        scoring.run(lambda lines: None)
    work.publish(work.table if table else work.rows, state)


@contextmanager
def _connected(job: Job, progress: Progress, on_log_error: Callable[[str], None]) -> Iterator[Client]:
    if is_url(job.target):
        with closing(Client(Endpoint.parse(job.target, job.api_key), progress.say)) as client:
            yield client
        return
    if _is_like_an_address(job.target) and not os.path.lexists(job.target):
        raise JitneyError(f"there is no model at {job.target}; for a server, write http://{job.target}")
    progress.say(f"Loading {job.target}")
    # The key keeps the machine's other users out.
    server = local_server.serving(job.target, job.flags, secrets.token_hex(16), on_log_error)
    with server as endpoint, closing(Client(endpoint, progress.say)) as client:
        yield client


def _facts_of_model(job: Job, client: Client) -> dict[str, Any]:
    """A server's address is not among them, since it may come back at another."""
    facts = {"the model": [client.name, client.signature], "the model's version": client.version}
    if is_url(job.target):
        return facts
    return facts | {
        "the model's files": model_files.fingerprint(job.target, client.version, [job.input]),
        **job.settings,
    }


def _check_resumable(state: State, facts: dict[str, Any], client: Client, work: Unfinished) -> None:
    for name in state.facts | facts:
        if state.facts.get(name) != facts.get(name):
            raise work.refusal(f"{name} {'have' if name.endswith('files') else 'has'} changed")
    try:
        for each in state.witnesses:
            each.check(client)
    except ModelChangedError as error:
        raise work.refusal(str(error)) from error


def _names_in_output(columns: list[str]) -> dict[str, str]:
    names = {}
    for column in columns:
        name = column
        while name in ("prediction", "error") or (name != column and name in columns):
            name = f"input_{name}"
        names[column] = name
    return names


@contextmanager
def _saying_what_is_saved(work: Unfinished, progress: Progress) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        with suppress(JitneyError, OSError):
            if (state := work.load()) and not isinstance(error, CannotResumeError):
                progress.say(
                    f"{state.done.rows:,} rows are saved in {work.folder}; the same command goes on from there"
                )
        raise


def _summarise(done: Done, speed: str, output: Path, progress: Progress) -> None:
    bad = f"{done.bad_rows:,} bad" if done.bad_rows else "none bad"
    print(f"{output}: {done.rows:,} {'row' if done.rows == 1 else 'rows'}, {bad}{speed}", flush=True)
    if done.bad_rows:
        progress.say(f"The first error is in {''.join(filter(str.isprintable, done.first_error))}")
