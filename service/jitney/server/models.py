"""Where a server meets the runtime: it opens the repository. From there on it knows only the runtime's `core`."""

import logging
import os
import sys
from collections.abc import Awaitable, Callable, Collection, Sequence
from importlib.resources import files
from typing import TYPE_CHECKING

from jitney.serving.budget import budget_bytes
from jitney.settings import Settings
from jitney.telemetry.logs import configure_logging
from jitney_runtime.core.repository import Repository

if TYPE_CHECKING:
    from jitney_runtime.repository.keeper import Keeper

# Is told the server's URL, once every model has been tried.
Announce = Callable[[Repository, Settings, str], None]

log = logging.getLogger(__name__)


def open_keeper(
    models: Sequence[str | os.PathLike[str]], settings: Settings, crashed: Collection[str] | None = None
) -> "Keeper":
    """Finds the models, or the bundled examples if none is named, and loads none yet.

    Models that have `crashed` get a process of their own, as do those that ask. With None, no process is started.
    """
    # Here, so that a front and the parent do without onnxruntime.
    from jitney_runtime.repository.isolation import Isolation
    from jitney_runtime.repository.keeper import Keeper

    isolation = None
    if crashed is not None and sys.platform == "linux":
        isolation = Isolation(configure_logging, budget_bytes(settings), frozenset(crashed))
    return Keeper(models or [str(files("jitney") / "examples")], settings, settings.models_may_come, isolation)


async def load_at_start(repository: Repository, settings: Settings, then: Callable[[], Awaitable[None]]) -> bool:
    """False if no model loaded, and none is to be waited for."""
    try:
        await repository.start()
        await then()
    except Exception:
        log.exception("starting failed unexpectedly")
    repository.keep_watch()
    return bool(repository.engines or settings.watch or (settings.models_may_come and not repository.models))
