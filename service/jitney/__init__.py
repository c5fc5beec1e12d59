"""jitney's server. The names exported here are its public API; every submodule is internal."""

from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jitney.server.app import create_app

__version__ = version("jitney")
__all__ = ["__version__", "create_app"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that commands which serve nothing do not wait for FastAPI.
    if name == "create_app":
        from jitney.server.app import create_app

        return create_app
    raise AttributeError(f"module 'jitney' has no attribute {name!r}")
