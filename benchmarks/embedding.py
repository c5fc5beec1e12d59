"""MiniLM from text: jitney in FP32 and in INT8, beside fastembed as a library and Infinity. All run one ONNX file."""

import json
import math
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks import servers
from benchmarks.comparison import WARM_UP_SECONDS, Plan, load, turns
from benchmarks.environments import peer_python
from benchmarks.paths import BUILD, ROOT
from benchmarks.peers.session import open_session
from benchmarks.processes import SERVER_CORE, Command, pinned
from benchmarks.results import Figure, Result, Target, ratio
from benchmarks.servers import HOST, Server, ServerError, free_port
from benchmarks.workloads import Workload
from jitney.bench.endpoint import Body
from jitney_runtime.core.datatypes import Array

NAME = "all-MiniLM-L6-v2"
FOLDER = BUILD / "embedding"
FILES = ("onnx/model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json")
INT8 = "jitney, int8"
CLIENTS = 8
SENTENCES = 8  # in a request
REQUESTS = 16  # few enough that every run goes through them all
MEDIAN_WORDS = 11  # about 14 tokens
RIGHT_COSINE = 0.9999
QUIET = ("DO_NOT_TRACK=1", "HF_HUB_DISABLE_TELEMETRY=1", "ORT_DISABLE_TELEMETRY=1", "HF_HUB_OFFLINE=1")
PROSE = """
    The ferry leaves the harbour at seven, and the crossing takes about two hours when the sea is calm. Passengers who
    bring a car should arrive early, because the lower deck is loaded first. My grandmother kept bees behind the old
    school, and sold the honey at the market every Saturday. After the bank raised its rates, fewer families could
    afford to buy a house, and rents rose in most cities. To reset your password, open the settings page and follow the
    link that we send to your phone. The doctor said that the fever would pass in a few days, but told him to rest and
    drink plenty of water. Why does bread rise faster in a warm kitchen than in a cold one? Our team lost the final by a
    single goal, although the young keeper saved two penalties. Astronomers have found a small planet that circles its
    star once every nine days. The parcel arrived late and the box was crushed, so I would like a refund or a
    replacement. Heavy rain is expected in the north tonight, with a risk of floods along the river. She plays the cello
    in a quartet that tours village halls each summer. The court ruled that the contract was void, since neither company
    had signed the last page.
"""


@dataclass(frozen=True)
class Texts(Workload):
    groups: Sequence[list[str]] = field(default_factory=list)  # one for each request

    @property
    def infer_path(self) -> str:
        return "/v1/embeddings"

    @cached_property
    def bodies(self) -> list[Body]:
        return [Body(orjson.dumps({"model": NAME, "input": texts})) for texts in self.groups]


def minilm_text(plan: Plan) -> Result:
    texts, fp32 = sentences(), model_folder("fp32")
    workload = Texts(fp32, [], groups=[texts[start : start + SENTENCES] for start in range(0, len(texts), SENTENCES)])
    expected, seconds = reference(fp32, texts), 2 * plan.seconds
    started: dict[str, Server] = {}
    targets, library = [], None
    with ExitStack() as stack:
        if "jitney" in plan.servers:
            started["jitney"] = stack.enter_context(servers.jitney(fp32))
            started[INT8] = stack.enter_context(servers.jitney(model_folder("int8"), name="jitney-int8"))
            targets = int8_cosines(started[INT8], workload, expected)
        if "infinity" in plan.servers:
            started["infinity"] = stack.enter_context(infinity(fp32, "infinity"))
            # Its default of 32 pads more.
            started["infinity, batches of 8"] = stack.enter_context(infinity(fp32, "infinity-8", "--batch-size=8"))
        for name, server in started.items():
            if name != INT8:
                check(name, embed(server, workload), expected)
            load(server, workload, CLIENTS, WARM_UP_SECONDS)
        figures = {name: Figure("req/s") for name in started}
        if "fastembed" in plan.servers:
            library = stack.enter_context(fastembed(fp32, workload))
            check("fastembed", np.array(ask(library, answers=REQUESTS)), expected)
            figures["fastembed"] = Figure("req/s", note="in process, a request at a time")
        for name in turns(list(figures), plan.rounds):
            if library and name == "fastembed":
                figures[name].runs.append(ask(library, seconds=seconds))
            else:
                run = load(started[name], workload, CLIENTS, seconds)
                figures[name].add(run.per_second, run)
    for ours, theirs, bound in (
        (INT8, "jitney", 1.5),
        ("jitney", "fastembed", 1.2),
        (INT8, "fastembed", 1.8),
        (INT8, "infinity", 3.5),
    ):
        targets += ratio(figures, ours, theirs, ">=", bound)
    return Result(figures, targets)


def sentences() -> list[str]:
    """Runs of words from the prose, with log-normal lengths."""
    rng, words = np.random.default_rng(0), PROSE.split()
    lengths = rng.lognormal(math.log(MEDIAN_WORDS), 0.6, REQUESTS * SENTENCES).round().clip(1, len(words)).astype(int)
    starts = rng.integers(0, len(words) - lengths + 1)
    return [" ".join(words[start : start + length]) for start, length in zip(starts, lengths, strict=True)]


def model_folder(precision: str) -> Path:
    folder = FOLDER / precision / NAME
    folder.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        if not (target := folder / Path(name).name).exists():
            part = shutil.copyfile(hf_hub_download(f"Xenova/{NAME}", name), folder / "part")
            part.replace(target)
    (folder / "model.yaml").write_text(f"precision: {precision}\n")
    return folder


def reference(folder: Path, texts: list[str]) -> Array:
    """Each text's mean token in FP32, from onnxruntime alone."""
    session, tokenizer = open_session(folder / "model.onnx"), Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    vectors = []
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors.append(session.run(None, inputs)[0][0].mean(0))
    return np.array(vectors)


def embed(server: Server, workload: Texts) -> Array:
    """Sends all the requests together."""
    vectors = []
    for reply in server.post(workload, len(workload.groups)):
        if reply.status_code != 200:
            raise ServerError(f"{server.name} answered with status {reply.status_code}, {reply.text}")
        vectors += [each["embedding"] for each in reply.json()["data"]]
    return np.array(vectors)


def lowest_cosine(found: Array, expected: Array) -> float:
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    return float(((found * expected).sum(1) / lengths).min())


def check(name: str, found: Array, expected: Array) -> None:
    if found.shape != expected.shape:
        raise ServerError(f"{name} gave vectors of shape {list(found.shape)}, not {list(expected.shape)}")
    if not (cosine := lowest_cosine(found, expected)) >= RIGHT_COSINE:
        raise ServerError(f"{name} does not match onnxruntime: a cosine is {cosine:.5f}")


def int8_cosines(server: Server, workload: Texts, expected: Array) -> list[Target]:
    batched = embed(server, workload)
    texts = [text for group in workload.groups for text in group]
    alone = np.concatenate([embed(server, Texts(workload.model, [], groups=[[text]])) for text in texts])
    with_fp32 = min(lowest_cosine(batched, expected), lowest_cosine(alone, expected))
    return [
        Target("lowest cosine, int8 with fp32", with_fp32, ">=", 0.99),
        Target("lowest cosine, int8 alone with batched", lowest_cosine(alone, batched), ">=", 0.998),
    ]


@contextmanager
def infinity(folder: Path, name: str, *flags: str) -> Iterator[Server]:
    """On its onnxruntime engine, which finds a local model in no folder but the current one."""
    port, home = free_port(), FOLDER / "infinity"
    command: Command = [
        *("env", f"--chdir={folder}", *QUIET, f"HF_HUB_CACHE={home}", f"INFINITY_HOME={home}"),
        *(str(peer_python("infinity").with_name("infinity_emb")), "v2", "--model-id=.", *flags),
        *(f"--served-model-name={NAME}", "--engine=optimum", "--device=cpu", "--pooling-method=mean"),
        *(f"--host={HOST}", f"--port={port}", "--url-prefix=/v1", "--log-level=warning", "--no-model-warmup"),
    ]
    with servers.serving(name, command, port, "/health", poll_seconds=0.2) as server:
        yield server


@contextmanager
def fastembed(folder: Path, workload: Texts) -> Iterator[subprocess.Popen[str]]:
    """It ends when its input does."""
    (requests := FOLDER / "requests.json").write_text(json.dumps(workload.groups))
    command = ["env", *QUIET, str(peer_python("fastembed")), "-m", "benchmarks.peers.fastembed_process"]
    with pinned(SERVER_CORE):
        process = subprocess.Popen(
            [*command, folder, requests], cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
    with process:
        yield process


def ask(process: subprocess.Popen[str], **order: int) -> Any:
    assert process.stdin and process.stdout
    print(json.dumps(order), file=process.stdin, flush=True)
    if not (line := process.stdout.readline()):
        raise ServerError("fastembed has ended; its reason is above")
    return json.loads(line)
