"""One try at loading a version whose files may be changing. It blocks, so it runs off the event loop."""

import logging
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from jitney_runtime.config.options import Options
from jitney_runtime.core.breadcrumbs import breadcrumbs
from jitney_runtime.core.engine import Engine
from jitney_runtime.core.errors import JitneyError, LoadError, LoadLaterError, quote_all
from jitney_runtime.core.threads import background
from jitney_runtime.devices import watchdog
from jitney_runtime.devices.device import Cpu
from jitney_runtime.devices.memory import trim_heap_if_grown
from jitney_runtime.loading.load import Host, IsolationWantedError, load
from jitney_runtime.sources.source import Source
from jitney_runtime.sources.stamps import Stamps, is_being_written, stamps_of

CHECK_SECONDS = 0.1

log = logging.getLogger(__name__)


@dataclass
class Attempt:
    engine: Engine | None = None
    failure: str | None = None
    may_pass: bool = False  # the failure may, with no change to the files
    weights: Stamps = field(default_factory=dict)  # known only once the graph has been read
    wants_isolation: bool = False  # nothing was tried
    holds_device: bool = False  # it is stuck, on a device that other models share


def attempt_load(source: Source, stamps: Stamps, options: Options, host: Host, settle_seconds: float) -> Attempt:
    """Nothing can end a thread that is stuck in onnxruntime, so the load has its own, which may be left behind."""
    attempt, has_ended, first_to_finish = Attempt(), threading.Event(), threading.Lock()

    def work() -> None:
        token = watchdog.owner.set(first_to_finish)
        try:
            _load(attempt, source, stamps, options, host, settle_seconds)
        finally:
            watchdog.owner.reset(token)
            if not first_to_finish.acquire(blocking=False) and attempt.engine:
                attempt.engine.close()
            has_ended.set()

    background.start(work)
    while not has_ended.wait(CHECK_SECONDS):
        stuck = next((each for each in watchdog.stuck_work() if each.owner is first_to_finish), None)
        if stuck and first_to_finish.acquire(blocking=False):
            stuck.give_up()
            failure = f"{stuck.words}; check that the model's loops end and its sizes are sane, or raise the limit"
            is_shared = stuck.device is not None and type(stuck.device) is not Cpu
            return Attempt(failure=failure, weights=attempt.weights, holds_device=is_shared)
    return attempt


def _load(
    attempt: Attempt, source: Source, stamps: Stamps, options: Options, host: Host, settle_seconds: float
) -> None:
    def note_weights(paths: Collection[Path]) -> None:
        attempt.weights = stamps_of(paths) | attempt.weights
        for path, stamp in attempt.weights.items():
            if stamp and (0 <= time.time() - stamp.changed_ns / 1e9 < settle_seconds or is_being_written(path)):
                raise LoadLaterError(f"{path} is still being written")

    crumb = breadcrumbs.drop(source.name)
    try:
        engine = load(source, options, replace(host, on_weights=note_weights))
        before = attempt.weights | stamps
        if stamps_of(before) != before:
            engine.close()
            raise LoadLaterError("its files changed while it was being loaded")
        attempt.engine = engine
    except IsolationWantedError:
        attempt.wants_isolation = True
    except JitneyError as error:
        attempt.failure, attempt.may_pass = (
            str(error),
            isinstance(error, LoadLaterError) or not isinstance(error, LoadError),
        )
        if source.overrides and not attempt.may_pass:  # messages name model.yaml, where the key may not be
            attempt.failure += f" (with --set {quote_all(source.overrides)})"
    except OSError as error:
        attempt.failure = f"cannot read {error.filename}: {error.strerror}"
    except Exception as error:
        log.exception("loading failed unexpectedly", extra={"model": source.name})
        attempt.failure = f"{type(error).__name__}: {error}"
    trim_heap_if_grown()
    breadcrumbs.pick_up(crumb)
