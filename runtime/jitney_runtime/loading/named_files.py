"""Which files a model's own files name. A download must bring those too."""

from pathlib import Path

from jitney_runtime.config.triton_file import read_triton_config
from jitney_runtime.core.errors import LoadError
from jitney_runtime.graph.files import external_files, read_graph
from jitney_runtime.sources.source import is_onnx


def named_files(name: str, path: Path) -> list[str]:
    """`path` holds the file called `name`. If it cannot be read it names nothing, and its load will say why."""
    try:
        if is_onnx(name):
            return sorted(external_files(read_graph(path).proto))
        if name.lower() == "config.pbtxt":
            return [output.label_filename for output in read_triton_config(path).output if output.label_filename]
    except (LoadError, OSError):
        pass
    return []
