"""One try at loading a version whose files may be changing. It blocks, so it runs off the event loop."""

import logging
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from jitney_runtime.config.options import Options
from jitney_runtime.core.breadcrumbs import breadcrumbs
from jitney_runtime.core.engine import Engine
from jitney_runtime.core.errors import JitneyError, LoadError, LoadLaterError, quote_all
from jitney_runtime.devices.memory import trim_heap
from jitney_runtime.loading.load import Host, IsolationWantedError, load
from jitney_runtime.sources.source import Source
from jitney_runtime.sources.stamps import Stamps, is_being_written, stamps_of

log = logging.getLogger(__name__)


@dataclass
class Attempt:
    engine: Engine | None = None
    failure: str | None = None
    may_pass: bool = False  # the failure may, with no change to the files
    weights: Stamps = field(default_factory=dict)  # known only once the graph has been read
    wants_isolation: bool = False  # nothing was tried


def attempt_load(source: Source, stamps: Stamps, options: Options, host: Host, settle_seconds: float) -> Attempt:
    attempt = Attempt()

    def note_weights(paths: Collection[Path]) -> None:
        attempt.weights = stamps_of(paths)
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
    trim_heap()
    breadcrumbs.pick_up(crumb)
    return attempt
