"""Where a server meets the runtime: it opens the repository. From there on it knows only the runtime's `core`."""

import os
from collections.abc import Sequence
from importlib.resources import files

from jitney.settings import Settings
from jitney_runtime.repository.keeper import Keeper


def open_keeper(models: Sequence[str | os.PathLike[str]], settings: Settings) -> Keeper:
    """Finds the models, or the bundled examples if none is named, and loads none yet."""
    return Keeper(models or [str(files("jitney") / "examples")], settings, may_be_empty=settings.models_may_come)
