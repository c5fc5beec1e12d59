"""The flag, the layouts, load failures, reloads, and the ways in other than `jitney serve`."""

import asyncio
import json
import os
import shlex
import signal

import pytest
from fastapi.testclient import TestClient

import jitney
from jitney_runtime import LoadError, load_model
from jitney_runtime.core.code import ANSWER, ROW, holding
from jitney_runtime.core.errors import CodeError, NotReadyError
from jitney_runtime.handlers import instances
from jitney_runtime.repository.catalog import Catalog
from tests.support.docs import blocks, curl_lines, run_curl
from tests.support.engines import answer_of, loaded
from tests.support.family import has_ended, members
from tests.support.graphs import plus, save
from tests.support.handlers import handler_processes, save_handler
from tests.support.peers import stand_in_hub, stand_in_store
from tests.support.servers import run_jitney, serving, wait_for

ECHO = "def predict(self, rows): return rows"
POST = "def postprocess(self, outputs, row): return 'handled'"
FROM_FILES = """
def __init__(self, folder):
    self.data = (folder / "data.txt").read_text()
    (folder / "draft").write_text(str(time.time()))
    (folder / "draft").replace(folder / "made-at-load").read_text()

def predict(self, rows):
    return [os._exit(1) if row == "exit" else [parts.helper.VALUE, self.data] for row in rows]
"""


@pytest.fixture(autouse=True)
def _closed_afterwards():
    yield
    instances.close_all()


def save_from_files(folder):
    save_handler(folder, FROM_FILES, before="import parts.helper")
    (folder / "parts").mkdir()
    (folder / "parts" / "helper.py").write_text("VALUE = 1")
    (folder / "data.txt").write_text("a")
    return folder


def files_of(folder, prefix=""):
    return {prefix + str(each.relative_to(folder)): each.read_bytes() for each in folder.rglob("*") if each.is_file()}


def test_without_the_flag_no_code_runs_and_each_case_names_it(tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')"
    models = tmp_path / "models"
    save_handler(save(models / "both", plus(1)), POST, {"instances": 2}, trap)
    save_handler(models / "both-versions" / "2", ECHO, before=trap)
    save(models / "both-versions" / "1", plus(1))
    save_handler(models / "code", ECHO, before=trap)
    with serving(models) as server:
        for name in ("both", "both-versions"):
            assert server.predict(name, [[0, 0, 0, 0]]).predictions == [[1] * 4]
        assert (server.predict("code", [1]).status, server.get("/v2/health/ready").status) == (404, 200)
        for message in ("model note", "code skipped"):
            assert ["--allow-code" in line["note"] for line in server.logs(message)] == [True]
    assert "--allow-code" in loaded(save_handler(tmp_path / "set", ECHO, {"instances": 2}, trap)).entries[0].failure
    for path in (models / "code", models / "code" / "handler.py"):
        with pytest.raises(LoadError, match="--allow-code"):
            load_model(path)
    load_model(models / "both").close()
    with pytest.raises(LoadError, match="allow_code=True"):
        jitney.create_app(models / "code")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("handler.py", {"1": "handler.py"}),
        ("1/handler.py 2/handler.py", {"1": "1/handler.py", "2": "2/handler.py"}),
        ("handler.py 1/model.onnx 2/model.onnx", {"1": "1/model.onnx", "2": "2/model.onnx"}),
        ("1/model.onnx 1/handler.py 2/handler.py", {"1": "1/model.onnx", "2": "2/handler.py"}),
        ("handler.py net.onnx", {"1": "net.onnx"}),
        ("handler.py weights/model.onnx", {"1": "handler.py"}),
        ("1/model.py", {"1": "1/model.py"}),
        ("1/model.onnx 2/model.py", {"1": "1/model.onnx"}),
    ],
)
def test_layouts(tmp_path, files, expected):
    for name in files.split():
        (tmp_path / "m" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "m" / name).touch()
    for place in (tmp_path, tmp_path / "m"):
        listing = Catalog([place], tmp_path / ".cache", overrides=("versions=all",), allow_code=True).listings["m"]
        assert {each.version: str(each.path.relative_to(tmp_path / "m")) for each in listing.wanted} == expected


def test_a_load_failure_says_what_and_where(tmp_path, monkeypatch):
    monkeypatch.setattr(instances, "LEAST_LOAD_SECONDS", 2.5)
    cases = {
        "syntax": ("x = 1\ndef (", "handler.py, line 2: SyntaxError"),
        "import": ("\n\nimport no_such_module", "handler.py, line 3: ModuleNotFoundError: No module named 'no_such"),
        "utf16": ("x = 1".encode("utf-16-le").decode(), "handler.py, line 1: SyntaxError: the file holds null bytes"),
        "inner": ("import helper", "helper.py, line 2: ZeroDivisionError"),
        "init": ("class Handler:\n def __init__(self, folder):\n  raise SystemExit(4)", "line 3: SystemExit: 4"),
        "crash": ("import os; os.abort()", "died while loading it, of SIGABRT"),
        "hang": ("while True: pass", "was stopped after loading for 2.5 s"),
        "empty": ("", "has no class named Handler"),
        "idle": ("class Handler: pass", "needs the method predict(rows)"),
        "async": ("class Handler:\n async def predict(self, rows): pass", "predict is async"),
        "graph": (f"\ufeffclass Handler:\r\n {ECHO}\r\n", "predict is for a folder with no ONNX file"),
    }
    for name, (text, _) in cases.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "handler.py").write_text(text)
    (tmp_path / "inner" / "helper.py").write_text("\n1 / 0")
    (tmp_path / "graph" / "model.onnx").write_bytes(plus(1).SerializeToString())
    save(tmp_path / "counted", plus(1), {"instances": 2})
    save_handler(tmp_path / "keys", ECHO, {"precision": "int8"})
    cases |= {"counted": ("", "`device: [cpu, cpu]`"), "keys": ("", "`precision` cannot be used")}
    repository = loaded(tmp_path, allow_code=True, max_run_seconds=1)
    for name, (_, words) in cases.items():
        assert words in repository.entry(name).failure
    wait_for(lambda: not instances._open)


def test_an_edit_reloads_and_a_broken_one_leaves_the_older_code_serving(tmp_path):
    folder = save_from_files(tmp_path / "m")
    helper = folder / "parts" / "helper.py"
    with serving(folder, "--watch", "--watch-seconds", 0.05, JITNEY_ALLOW_CODE="1", JITNEY_DRAIN_SECONDS="0") as server:

        def answer():
            return server.predict("m", [0]).predictions[0]

        first, stamp = handler_processes(server), helper.stat()
        helper.write_text("VALUE = 2")
        os.utime(helper, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
        wait_for(lambda: answer() == [2, "a"] and has_ended(first[0]))
        (folder / "__pycache__").mkdir()
        (folder / "__pycache__" / "handler.cpython-311.pyc").write_text("stale")
        (folder / "data.txt").write_text("b")
        wait_for(lambda: answer() == [2, "b"])
        helper.write_text("VALUE = (")
        assert "helper.py, line 1: SyntaxError" in wait_for(lambda: server.logs("reload failed"))[0]["error"]
        assert server.predict("m", ["exit"]).status == 500
        assert (answer(), len(server.logs("model ready"))) == ([2, "b"], 3)
        assert server.metric("jitney_process_deaths_total", role="isolated") == 1
        last = handler_processes(server)
        server.process.send_signal(signal.SIGTERM)
        assert (server.process.wait(10), all(map(has_ended, last))) == (0, True)


def test_an_instance_that_does_not_load_again_gives_503_until_it_does(tmp_path):
    folder = save_from_files(tmp_path / "m")
    entry = loaded(folder, allow_code=True).entry("m")

    async def ask(row):
        return json.loads((await answer_of(entry.engine, {ROW: holding(row)}))[ANSWER].item())

    async def scenario():
        (folder / "data.txt").unlink()
        with pytest.raises(CodeError):
            await ask(b'"exit"')
        with pytest.raises(NotReadyError):
            await ask(b"0")
        assert (entry.state, entry.is_faulty) == ("unavailable", False)
        (folder / "data.txt").write_text("c")
        await asyncio.to_thread(wait_for, lambda: entry.state == "ready")
        assert await ask(b"0") == [1, "c"]

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("shadow", "outcome"),
    [
        ("{'a': [1.0, 2.000001], 'b': 'x'}", "agreed"),
        ("{'a': [1.0, 2.1], 'b': 'x'}", "disagreed"),
        ("{'a': [1.0, 2.0]}", "disagreed"),
    ],
)
def test_a_shadows_answers_are_compared_within_a_tolerance(tmp_path, shadow, outcome):
    for version, answer in {"1": "{'a': [1.0, 2.0], 'b': 'x'}", "2": shadow}.items():
        save_handler(tmp_path / "m" / version, f"def predict(self, rows): return [{answer}]")
    (tmp_path / "m" / "model.yaml").write_text("shadow: {version: 2}")
    versions = loaded(tmp_path, allow_code=True).versions("m")

    async def scenario():
        await answer_of(versions.shadowed, {ROW: holding(b"0")})
        await asyncio.to_thread(wait_for, lambda: any(versions.on_trial.as_shadow.by_outcome.values()))

    asyncio.run(scenario())
    assert versions.on_trial.as_shadow.by_outcome[outcome] == 1


def test_create_app(tmp_path):
    save_handler(tmp_path / "code", ECHO)
    save_handler(save(tmp_path / "both", plus(1)), POST)
    with TestClient(jitney.create_app(tmp_path, allow_code=True, device="cpu")) as client:
        for model, expected in {"code": [0, 0, 0, 0], "both": "handled"}.items():
            reply = client.post(f"/v1/models/{model}:predict", json={"instances": [[0, 0, 0, 0]]})
            assert reply.json() == {"predictions": [expected]}


def test_the_manuals_example(tmp_path):
    (tmp_path / "words").mkdir()
    (tmp_path / "words" / "handler.py").write_text(blocks("docs/handlers.md", "python")[0])
    with serving(*shlex.split(blocks("docs/handlers.md", "sh")[0])[2:], cwd=tmp_path) as server:
        (line,) = curl_lines("docs/handlers.md")
        assert run_curl(line, server.port).decode() == blocks("docs/handlers.md", "json")[0].strip()


@pytest.mark.slow
def test_inspect_and_bench_follow_the_flag(tmp_path):
    folder = save_handler(tmp_path / "models" / "code", ECHO)
    save(tmp_path / "models" / "graph", plus(1))
    (tmp_path / "rows.json").write_text('{"instances": [1]}')
    bench = ["bench", folder, "--input", tmp_path / "rows.json", "--concurrency", 2, "--seconds", 0.2]
    for command, status in ((["inspect", folder], 1), (["inspect", folder.parent], 0), (bench, 1)):
        done = run_jitney(*command, JITNEY_DEVICE="cpu")
        assert (done.returncode, "--allow-code" in done.stderr) == (status, True)
    (described,) = json.loads(run_jitney("inspect", folder, "--allow-code", "--json").stdout)["models"]
    assert described["handler"] == {"methods": ["predict"], "instances": 1}
    assert "/v1/models/code:predict" in described["curl"]
    assert "with --input" in run_jitney("bench", folder, "--allow-code").stderr
    done = run_jitney(*bench, "--allow-code")
    assert (done.returncode, "rows for :predict" in done.stdout) == (0, True), done.stderr


@pytest.mark.slow
def test_handlers_end_and_return_with_the_process_that_holds_them(tmp_path):
    save_handler(save(tmp_path / "apart", plus(1), {"isolate": True}), POST)
    save_handler(tmp_path / "code", ECHO)
    with serving(tmp_path, "--allow-code", "--workers", 1) as server:
        for role, ending in (("isolated", "apart"), ("engine", None)):
            held = handler_processes(server, ending)
            members(server, role)[0].kill()
            wait_for(lambda held=held: held and all(map(has_ended, held)))
            wait_for(lambda: {server.predict(each, [[0, 0, 0, 0]]).status for each in ("apart", "code")} == {200})
            assert server.predict("apart", [[0, 0, 0, 0]]).predictions == ["handled"]


@pytest.mark.slow
def test_code_from_a_store(tmp_path):
    with stand_in_store() as store:
        store.objects.update(files_of(save_from_files(tmp_path / "m"), "models/m/"))
        flags = ("--allow-code", "--watch", "--watch-seconds", 0.1, "--cache-folder", tmp_path / "cache")
        for address in ("s3://bucket/models", "s3://bucket/models/m"):
            store.objects["models/m/parts/helper.py"] = b"VALUE = 1"
            with serving(address, *flags, **store.environment) as server:
                assert server.predict("m", [0]).predictions == [[1, "a"]]
                store.objects["models/m/parts/helper.py"] = b"VALUE = 2"
                wait_for(lambda: server.predict("m", [0]).predictions == [[2, "a"]])


@pytest.mark.slow
@pytest.mark.parametrize("has_graph", [False, True])
def test_code_from_the_hub_needs_the_flag_too(tmp_path, has_graph):
    folder = save_from_files(tmp_path / "m")
    if has_graph:
        save_handler(
            folder, "def postprocess(self, outputs, row): return [helper.VALUE, 'a']", None, "from parts import helper"
        )
    with stand_in_hub(tmp_path) as hub:
        if not has_graph:
            hub.files.clear()
        hub.files.update(files_of(folder))
        done = run_jitney("inspect", "hf://org/tiny", "--json", "--device", "cpu", **hub.environment)
        assert (done.returncode, "--allow-code" in done.stdout) == (0 if has_graph else 1, True)
        for offline in ("0", "1"):
            with serving("hf://org/tiny", "--allow-code", **hub.environment, HF_HUB_OFFLINE=offline) as server:
                assert server.predict("tiny", ["a taxi"]).predictions == [[1, "a"]]
        assert not {"model.safetensors", "onnx/model_fp16.onnx"} & set(hub.fetched)
