"""One engine of each kind, with items that it takes and the answers that they must get."""

import asyncio
import contextlib
import pickle
import socket
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from msgspec import structs
from PIL import Image

from jitney_runtime.core.code import ANSWER, ROW, holding
from jitney_runtime.core.engine import Engine
from jitney_runtime.core.request import Request
from jitney_runtime.core.tasks.heads import Options
from jitney_runtime.remote.backlog import Backlog
from jitney_runtime.remote.channel import Channel
from jitney_runtime.remote.engines import Borrower, Lender, RemoteEngine
from tests.support import graphs
from tests.support.engines import loaded
from tests.support.graphs import graph, noise, save, solo
from tests.support.handlers import save_handler
from tests.support.task_models import WORDS, colour_classifier, encoder, file_of, token_inputs, with_files
from tests.support.triton_python import DOUBLES, X, Y, write_model

MAX_ROWS = 2
MAX_QUEUE_REQUESTS = 32
BATCHING = {"batching": {"max_rows": MAX_ROWS}}

_sequence_ids = count(1)


@dataclass(frozen=True)
class Kind:
    save: Callable  # (folder): writes the model "m" there, and whatever else it needs
    item: Callable  # (description, number): the tensors of one item; each number gives other values
    read: Callable  # (description, item, outputs): the item's answer, as an array
    expected: Callable  # (number): what that must be


def _row(description, number):
    return {"x": noise(1, 4, seed=number)}


def _y(description, item, outputs):
    return outputs["y"]


def _mlp_of(number):
    return solo(graphs.mlp())(_row(None, number))["y"]


def _save_graph(folder):
    save(folder / "m", graphs.mlp(), BATCHING)


def _save_pipeline(folder):
    save(folder / "first", graphs.echo(), BATCHING)
    save(folder / "second", graphs.mlp(), BATCHING)
    (folder / "m").mkdir()
    steps = "[{model: first, outputs: {y: copy}}, {model: second, inputs: {x: copy}}]"
    (folder / "m" / "model.yaml").write_text(f"pipeline: {steps}")


def _save_placed(folder):
    model = graphs.mlp()
    model.graph.node[0].name, model.graph.node[2].name = "first", "last"
    save(folder / "m", model, BATCHING | {"placement": {"first": "cpu:0", "last": "cpu:1"}})


def _save_stateful(folder):
    model = graph("(float[N, 4] x, float[N, 4] sum) => (float[N, 4] y) { y = Add(sum, x) }")
    save(folder / "m", model, BATCHING | {"sequence": {"state": {"sum": "y"}}})


def _save_shadowed(folder):
    save(folder / "m" / "1", graphs.mlp())
    save(folder / "m" / "2", graphs.mlp())
    (folder / "m" / "model.yaml").write_text(f"shadow: {{version: 2}}\nbatching: {{max_rows: {MAX_ROWS}}}")


def _save_text(folder):
    with_files(folder / "m", encoder(), BATCHING | {"text": {"pooling": "mean", "normalize": False}})


def _sentence(number):
    return " ".join(np.random.default_rng(number).choice(WORDS[4:], 5 + number % 4))


def _text(description, number):
    reader = description.task.reader
    return reader.tensors(*reader.tokenize([_sentence(number)], None))


def _embedding(description, item, outputs):
    return description.task.head.answer(item, outputs, Options())


def _embedding_of(number):
    return solo(encoder())(token_inputs(_sentence(number)))["hidden"][0].mean(axis=0)


def _save_pictures(folder):
    with_files(folder / "m", colour_classifier(), BATCHING | {"image": {"mean": 0, "std": 1, "divide_by": 1}})


def _colour(number):
    return number, 255 - number, 7


def _picture(description, number):
    (item,) = description.task.reader.read([file_of(Image.new("RGB", (20 + number, 30), _colour(number)))], 1)
    return item


def _scores(description, item, outputs):
    classes = description.task.head.answer(item, outputs, Options(raw_scores=True))
    return [each["score"] for each in sorted(classes, key=lambda each: each["label"])]


def _save_sparse(folder):
    model = graph("(float[N, 100] x) => (float[N, 3] y) { y = MatMul(x, w) }", w=noise(100, 3))
    save(folder / "m", model, BATCHING | {"sparse": "x"})


def _sparse_row(description, number):
    return description.task.reader.inputs["x"].row(np.array([number]), None)


def _save_handler(folder):
    save_handler(folder / "m", "def predict(self, rows): return [row * 2 for row in rows]", BATCHING)


def _save_handled(folder):
    methods = """
    def preprocess(self, row): return [row] * 4
    def postprocess(self, outputs, row): return outputs["y"][0] + row - 1
    """
    save_handler(save(folder / "m", graphs.plus(1), BATCHING), methods)


def _save_python(folder):
    write_model(folder / "m", f"max_batch_size: {MAX_ROWS} {X} {Y}", DOUBLES)


def _doubled(number):
    return 2 * _row(None, number)["x"]


def _json_row(description, number):
    return {ROW: holding(b"%d" % number)}


def _json_answer(description, item, outputs):
    return float(outputs[ANSWER].item())


KINDS = {
    "graph": Kind(_save_graph, _row, _y, _mlp_of),
    "text": Kind(_save_text, _text, _embedding, _embedding_of),
    "pictures": Kind(_save_pictures, _picture, _scores, _colour),
    "sparse": Kind(_save_sparse, _sparse_row, _y, lambda number: noise(100, 3)[[number]]),
    "pipeline": Kind(_save_pipeline, _row, _y, _mlp_of),
    "placed": Kind(_save_placed, _row, _y, _mlp_of),
    "stateful": Kind(_save_stateful, _row, _y, lambda number: _row(None, number)["x"]),
    "shadowed": Kind(_save_shadowed, _row, _y, _mlp_of),
    "handler": Kind(_save_handler, _json_row, _json_answer, lambda number: 2 * number),
    "handled": Kind(_save_handled, _json_row, _json_answer, lambda number: 2 * number),
    "unbatched python": Kind(_save_python, _row, _y, _doubled),
}
# Those that take a Stack. The last has batches large enough to queue one whole.
PLAIN_KINDS = {
    name: KINDS[name] for name in ("graph", "pipeline", "placed", "shadowed", "handler", "handled", "unbatched python")
} | {"roomy": Kind(lambda folder: save(folder / "m", graphs.mlp(), {"batching": {"max_rows": 16}}), _row, _y, _mlp_of)}


@dataclass(frozen=True)
class Subject:
    kind: Kind
    engine: Engine
    others: list[Engine]  # the engines that it stands on, but does not own
    run: Callable  # runs a coroutine on its event loop
    owner: Engine | None = None  # if set, closing it closes them all

    def request(self, *numbers, description=None, **fields):
        """With an item for each number. For a stateful model it is a whole sequence, unless `fields` say otherwise."""
        description = description or self.engine.description
        if description.sequence:
            fields = {"sequence_id": next(_sequence_ids), "sequence_start": True, "sequence_end": True} | fields
        items = [self.kind.item(description, number) for number in numbers]
        return Request(items, for_task=description.task is not None, **fields)

    def assert_answers(self, result, *numbers, description=None):
        description = description or self.engine.description
        assert not isinstance(result, Exception), result
        for number, outputs in zip(numbers, result, strict=True):
            found = self.kind.read(description, self.kind.item(description, number), outputs)
            np.testing.assert_allclose(found, self.kind.expected(number), atol=1e-3)

    def close(self):
        for engine in [self.owner] if self.owner else [self.engine, *self.others]:
            engine.close()


@contextlib.contextmanager
def in_this_process(kind, folder):
    kind.save(folder)
    repository = loaded(folder, max_queue_requests=MAX_QUEUE_REQUESTS, allow_code=True)
    entry, engine = repository.versions("m").for_request(None)
    assert engine is not None, entry.failure
    with asyncio.Runner() as runner:
        subject = Subject(kind, engine, [each for each in repository.engines if each is not engine], runner.run)
        with contextlib.closing(subject):
            yield subject


class _Proxy(RemoteEngine):
    """With the lender's counts, which a server reads in the engine's process."""

    lent: Engine

    def snapshot(self):
        now = self.lent.snapshot()
        return structs.replace(now, leases=now.leases + super().snapshot().leases + len(self._borrower.tickets))

    def close(self):
        self._borrower.channel.send("close")


@contextlib.contextmanager
def through_a_channel(kind, folder):
    """Both ends are on one loop, and all that passes between them is pickled through a socket."""

    async def connect(lent, subject):
        ours, theirs = socket.socketpair()
        borrower, lender = Borrower(Backlog(2**30)), Lender(lambda number: lent, Backlog(2**30))
        borrower.channel, lender.channel = Channel(ours, borrower), Channel(theirs, lender)
        lender.on_close = subject.close
        proxy = borrower.engines[0] = _Proxy(borrower, 0, pickle.loads(pickle.dumps(lent.description)))
        proxy.lent = lent
        return proxy, ours, lender.channel

    async def disconnect(end, channel):
        end.shutdown(socket.SHUT_RDWR)
        while not channel.is_lost:
            await asyncio.sleep(0.001)

    with in_this_process(kind, folder) as subject:
        proxy, *ends = subject.run(connect(subject.engine, subject))
        try:
            yield replace(subject, engine=proxy, owner=proxy)
        finally:
            subject.run(disconnect(*ends))
