"""`jitney convert`. No framework is imported here: `exporters` runs in an environment of its own."""

from jitney_runtime.core.errors import JitneyError


class ConvertError(JitneyError):
    """A model cannot be converted, or the result gives other answers than its source."""
