"""The models that the fuzzer's bodies are for."""

import io
import json

import numpy as np
import pandas as pd

from jitney.protocols.text_apis import tei
from jitney.protocols.text_apis.cohere import CohereDecoder
from tests.support import graphs
from tests.support.csv_models import PEOPLE, with_table
from tests.support.span_models import save_answerer, save_tagger
from tests.support.tables import RECORD, forms_of, people
from tests.support.task_models import b64, colour_classifier, encoder, file_of, photo, text_scorer, with_files


def save_models(folder):
    """An echo for some types, and a model for each kind of task. Returns valid bodies for those."""
    for datatype in ("FP32", "FP64", "FP16", "BF16", "UINT8", "INT32", "INT64", "BOOL", "BYTES"):
        graphs.save(folder / datatype, graphs.echo(datatype, "[N, M]"))
    with_files(folder / "embed", encoder())
    with_files(folder / "rerank", text_scorer(1), {"task": "rerank"})
    with_files(folder / "picture", colour_classifier(), {"task": "classify-image"})
    save_tagger(folder / "tags")
    save_answerer(folder / "asks")
    linear = graphs.graph("(float[N, 9] x) => (float[N, 2] y) { y = MatMul(x, w) }", w=graphs.noise(9, 2))
    with_files(folder / "sparse", linear, {"sparse": "x"})
    graphs.save(folder / "people", people())
    pictures = [file_of(photo(4, 3), kind) for kind in ("PNG", "JPEG")]
    documents = {
        "embed": [{"input": ["a cat", "b"], "dimensions": 2}, {"input": [[1, 2]], "encoding_format": "base64"}],
        "rerank": [{"query": "a", "texts": ["b", "c"], "truncate": True}],
        "tags": [
            {"instances": ["é shared taxi " * 5], "parameters": {"stride": 2, "aggregation_strategy": "max"}},
            {"inputs": [["a", "bird"]], "parameters": {"is_split_into_words": True, "ignore_labels": []}},
        ],
        "asks": [
            {"instances": [["a", "é shared taxi " * 5]], "parameters": {"top_k": 2, "doc_stride": 1, "max_seq_len": 9}},
            {"inputs": {"question": ["a"], "context": "b"}, "parameters": {"handle_impossible_answer": True}},
        ],
        "picture": [{"instances": [b64(pictures[0])], "parameters": {"top_k": 1}}],
        "people": [{"inputs": {name: [cell] for name, cell in RECORD.items()}}, {"instances": [[*RECORD.values()]]}],
        "sparse": [{"instances": [{"indices": [1, 8], "values": [0.5, 2]}]}],
    }
    bodies = {name: [json.dumps(each).encode() for each in listed] for name, listed in documents.items()}
    bodies["people"] += [each.encode() for each in forms_of(pd.DataFrame([RECORD]))]
    return bodies | {"picture": bodies["picture"] + pictures}


def text_route_bodies():
    """By model: each of other servers' formats that it takes, with a valid body."""
    cut = {"truncate": True, "truncation_direction": "Left"}
    documents = {"query": "a", "documents": ["b c " * 9, {"text": "é", "id": [1]}], "return_documents": True}
    listed = {
        "embed": [
            (tei.EmbedDecoder, {"inputs": ["a", "b"], "normalize": False, "dimensions": 2, **cut}),
            (tei.AnyTaskDecoder, {"inputs": [[2, 4, 3]]}),
            (tei.TokenizeDecoder, {"inputs": ["é a", "b"], "add_special_tokens": False, "prompt_name": None}),
        ],
        "rerank": [
            (tei.ClassifyDecoder, {"inputs": [["a"], ["a", "b"]], "parameters": {"top_k": 1}, **cut}),
            (tei.AnyTaskDecoder, {"query": "a", "texts": ["b"]}),
            (CohereDecoder, documents | {"top_n": 1, "rank_fields": ["text"], "priority": 1}),
            (CohereDecoder, documents | {"max_tokens_per_doc": 9, "max_chunks_per_doc": 2}),
        ],
        "asks": [(tei.AnyTaskDecoder, {"inputs": {"question": "a", "context": "b"}})],
    }
    return {name: [(form, json.dumps(body).encode()) for form, body in pairs] for name, pairs in listed.items()}


def table_bodies(folder):
    """Saves models of tables. Returns content types and bodies for each."""
    columns = [{"name": name, "input": name} for name in ("age", "city", "visits", "member")]
    columns[0]["missing"], columns[1]["missing"] = "NaN", "?"
    graphs.save(folder / "named", with_table(graphs.graph(PEOPLE, flat=[-1]), columns, ignored=["id"]))
    graphs.save(folder / "matrix", graphs.echo("FP64", "[N, 2]"))
    graphs.save(folder / "words", graphs.echo("BYTES", "[N]"))
    arrays = {"matrix": io.BytesIO(), "words": io.BytesIO()}
    np.save(arrays["matrix"], np.ones((2, 2), np.float32))
    np.save(arrays["words"], ["a", "bc"])
    csv, npy, plain = b"text/csv", b"application/x-npy", b"application/json"
    return {
        "named": [
            (csv, b',age,city,visits,member,id\r\n0,1.5,"=a,""b""",3,TRUE,x\r\n\r\n1,,,4,0,\r\n'),
            (csv, b"\xef\xbb\xbfsep=;\nTitle;;;\nAge; City;visits;member\n1.234,5;a;1;1\n;;;\n"),
            (b"text/csv; charset=utf-16", "1,5\ta\t1\t1".encode("utf-16")),
            (plain, b'{"inputs": [[1.5, "a", 1, true]], "params": {"priority": 1}}'),
        ],
        "matrix": [(csv, b"0,1\n1.0,2.0\n"), (npy, arrays["matrix"].getvalue()), (plain, b"[1, 2]")],
        "words": [(csv, b'x\na\n"-b"\n'), (npy, arrays["words"].getvalue())],
    }
