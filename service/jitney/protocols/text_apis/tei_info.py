"""Text Embeddings Inference's /info."""

from pydantic import BaseModel

from jitney import __version__
from jitney.protocols.predicting.items import text_reader
from jitney.settings import Settings
from jitney_runtime.core.cores import usable_cores
from jitney_runtime.core.description import Description
from jitney_runtime.core.tasks.entities import EntityFinder
from jitney_runtime.core.tasks.heads import Classifier, Embedder, Reranker
from jitney_runtime.core.tasks.task import Task

_DTYPES = {"fp16": "float16", "int8": "int8"}
_POOLINGS = {"first": "cls", "last": "last_token"}


class Pooled(BaseModel):
    pooling: str


class Labelled(BaseModel):
    id2label: dict[str, str]
    label2id: dict[str, int]


class Info(BaseModel):
    model_id: str
    served_model_name: str
    model_sha: str | None = None
    model_dtype: str
    model_type: dict[str, Pooled | Labelled]
    max_concurrent_requests: int
    max_input_length: int
    max_batch_tokens: int
    max_batch_requests: int | None
    max_client_batch_size: int
    auto_truncate: bool
    tokenization_workers: int
    version: str = __version__
    sha: str | None = None
    docker_label: str | None = None


def info_of(description: Description, settings: Settings) -> Info:
    reader, task, precision = text_reader(description), description.task, description.precision
    assert task is not None
    kind: dict[str, Pooled | Labelled]
    if isinstance(task.head, Embedder):
        pooling = task.head.pooling or "graph"
        kind = {"embedding": Pooled(pooling=_POOLINGS.get(pooling, pooling))}
    else:
        names = list(enumerate(_labels(task)))
        labelled = Labelled(id2label={str(at): name for at, name in names}, label2id={name: at for at, name in names})
        kind = {"reranker" if task.name == "rerank" else "classifier": labelled}
    return Info(
        model_id=description.name,
        served_model_name=description.name,
        model_dtype=_DTYPES.get(precision.precision if precision else "", "float32"),
        model_type=kind,
        max_concurrent_requests=settings.max_queue_requests,
        max_input_length=reader.max_length,
        max_batch_tokens=description.limits.max_rows * reader.max_length,
        max_batch_requests=description.limits.max_rows,
        max_client_batch_size=settings.max_instances,
        auto_truncate=reader.truncate,
        tokenization_workers=max(2, settings.threads or usable_cores()),
    )


def _labels(task: Task) -> list[str]:
    if isinstance(task.head, Reranker):
        return [task.head.label]
    labelled = task.head or task.reader
    return labelled.labels.names if isinstance(labelled, Classifier | EntityFinder) else []
