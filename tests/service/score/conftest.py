import itertools

import pytest

from tests.support import graphs
from tests.support.csv_models import save_table_models
from tests.support.graphs import graph, save
from tests.support.scoring import predict, proxying, read
from tests.support.servers import serving
from tests.support.span_models import save_answerer, save_tagger
from tests.support.task_models import colour_classifier, encoder, text_scorer, with_files


@pytest.fixture(scope="session")
def scorer(tmp_path_factory):
    """A server with a model of every kind."""
    folder = save_table_models(tmp_path_factory.mktemp("scored"))
    save(folder / "plus1", graphs.plus(1, 2))
    save(folder / "plus2", graphs.plus(2, 2))
    centred = "(float[N, 1] x) => (float[N, 1] y) { m = ReduceMean(x)  y = Sub(x, m) }"
    save(folder / "centred", graph(centred))
    with_files(folder / "embed", encoder())
    with_files(folder / "rank", text_scorer(1))
    with_files(folder / "colours", colour_classifier(), labels=["red", "green", "blue"])
    save_tagger(folder / "tagger")
    save_answerer(folder / "answerer")
    with serving(folder, "--max-instances", 500, "--max-body-bytes", 2**20) as server:
        yield server


@pytest.fixture
def proxy(scorer):
    with proxying(scorer) as started:
        yield started


@pytest.fixture
def score(scorer, tmp_path):
    """Gives the output's rows. `content` is a path, or what to write in a file of the suffix `kind`."""
    numbers = itertools.count()

    def scored(model, content, *keep, kind=".csv", to=".jsonl"):
        source, output = content, tmp_path / f"out{next(numbers)}{to}"
        if isinstance(content, str | bytes):
            source = tmp_path / f"in{kind}"
            source.write_bytes(content.encode() if isinstance(content, str) else content)
        predict(f"{scorer.url}/v2/models/{model}", source, output, *keep)
        return read(output)

    return scored
