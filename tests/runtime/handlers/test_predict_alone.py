"""A handler with `predict`, through a real server: in one process, and with fronts."""

import random
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from tests.support.family import has_ended
from tests.support.graphs import plus, save
from tests.support.handlers import SERVERS, handler_processes, save_handler, together
from tests.support.servers import body_of, serving, wait_for

# Each row says what to do, so that one process serves every test.
OBEDIENT = """
def __init__(self, folder):
    self.folder = folder

def predict(self, rows):
    count = len(rows)
    answers = [self.answer(row, count) for row in rows]
    return [each for each in answers if each is not Ellipsis]

def answer(self, row, count):
    if isinstance(row, dict) and "do" in row:
        return eval(row.pop("do"))
    return {"bytes": len(row)} if isinstance(row, bytes) else row
"""
BEFORE = """
import ctypes, subprocess, helper

class Own(Exception):
    pass

def fail(error):
    raise error
"""


@pytest.fixture(scope="module", params=SERVERS)
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("handlers")
    for name, config in {"m": None, "two": {"instances": 2}}.items():
        (save_handler(folder / name, OBEDIENT, config, BEFORE) / "helper.py").write_text(f"NAME = {name!r}")
    save(folder / "graph", plus(1))
    limits = ["--max-run-seconds", 1.5, "--max-instances", 500]
    with serving(folder, "--allow-code", *limits, *request.param) as started:
        yield started
    assert not list(folder.rglob("__pycache__"))


def do(server, code, model="m"):
    return server.predict(model, [{"do": code}])


def printed(server):
    return [line["text"] for line in server.logs("handler output")]


def test_rows_arrive_as_they_were_sent_and_answers_keep_their_order(server):
    rows = [1, 2.5, "é\n\0", None, True, [], [[1], [2, 3]], {"a": {"b64": "AA=="}}, 2**70, *range(300)]
    assert server.predict("m", rows).predictions == rows
    assert server.predict("m", []).predictions == []
    assert server.predict("m", b'\xef\xbb\xbf{"instances": [NaN, [-Infinity]]}').predictions == ["NaN", ["-Infinity"]]


def test_columns_data_frames_and_invocations_become_rows(server):
    records = [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]
    assert server.predict("m", {"inputs": {"a": [1, 2], "b": ["x", "y"]}}).json() == {"outputs": records}
    assert server.predict("m", {"dataframe_records": records}).predictions == records
    split = {"dataframe_split": {"columns": ["a", "b"], "index": [0, 1], "data": [[1, "x"], [2, "y"]]}}
    assert server.request("POST", "/invocations?model=m", split).predictions == records
    assert server.predict("m", records, {"Accept": "text/csv"}).body.split() == [b"a,b", b"1,x", b"2,y"]


def test_an_upload_is_a_row_of_bytes(server):
    assert server.predict("m", b"\x89PNG\0\0").predictions == [{"bytes": 6}]
    assert server.predict("m", b"{abc", {"Content-Type": "application/octet-stream"}).predictions == [{"bytes": 4}]
    files = [("file", ("a", b"[1]")), ("file", ("b", b"\0" * 300_000))]
    assert httpx.post(f"{server.url}/v1/models/m:predict", files=files).json() == {
        "predictions": [{"bytes": 3}, {"bytes": 300_000}]
    }


@pytest.mark.parametrize(
    ("body", "content_type", "words", "status"),
    [
        (b"nonsense", "application/json", "not JSON", 400),
        (b"", "", "it is empty", 400),
        (b'{"instances": 1}', "", "a list", 400),
        (b'{"instances": ["\xff"]}', "", "", 400),
        (b'{"inputs": {"a": [1], "b": []}}', "", "of one length", 400),
        (b'{"instances": [1], "parameters": {"top_k": 1}}', "", "does not apply", 400),
        (b'{"instances": [%s%s]}' % (b"[" * 70, b"]" * 70), "", "nested deeper", 400),
        (b'{"instances": [%s1]}' % (b"1," * 500), "", "the limit is 500", 413),
        (b"a,b\n1,2\n", "text/csv", "takes no table", 400),
    ],
    ids=range(9),
)
def test_bad_requests(server, body, content_type, words, status):
    assert server.predict("m", body, {"Content-Type": content_type}).refuses(words, status)


def test_it_takes_no_tensors_and_still_has_metadata(server):
    assert server.post("m", {"inputs": []}).refuses(":predict")
    assert server.post("m", body_of({"x": np.zeros(1, "f4")})).refuses(":predict")
    assert server.get("/v2/models/m").json()["inputs"] == []
    config = server.get("/v2/models/two/config").json()
    assert (config["instance_group"][0]["count"], "dynamic_batching" in config) == (2, True)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("np.float32(0.1)", 0.1),
        ("[np.float32(0.1), None, np.int8(3), np.bool_(True), np.str_('a')]", [0.1, None, 3, True, "a"]),
        ("np.arange(6).reshape(2, 3).T", [[0, 3], [1, 4], [2, 5]]),
        ("np.array([1, np.nan, np.inf], 'f4')", [1, "NaN", "Infinity"]),
        ("np.array([1, 2], '>i4')", [1, 2]),
        ("np.array(['a', 'b'])", ["a", "b"]),
        ("np.array(0.5, 'f2')", 0.5),
        ("{1: (2,), np.int64(2): 3}", {"1": [2], "2": 3}),
    ],
)
def test_numpy_values_in_answers(server, code, expected):
    assert do(server, code).predictions == [expected]


@pytest.mark.parametrize(
    "code", ["{1}", "b'a'", "Own()", "1j", "'\\ud800'", "...", "fail(Own('secret'))", "{}['secret']"]
)
def test_a_fault_of_the_handler_is_a_500_with_the_traceback_only_in_the_log(server, code):
    before = len(server.logs("handler failed"))
    reply = do(server, code)
    assert (reply.status, reply.error) == (500, "the model's code failed; the server's log has the cause")
    (line,) = wait_for(lambda: server.logs("handler failed")[before:])
    assert (line["model"], line["level"], "Traceback" in line["traceback"]) == ("m", "error", True)


def test_a_value_error_is_a_400_that_names_its_row(server):
    reply = server.predict("m", [1, {"do": "fail(ValueError('too small'))"}, 3])
    assert (reply.status, reply.error) == (400, "item 1: too small")


@pytest.mark.parametrize("model", ["m", "two"])
def test_callers_share_batches_and_each_gets_only_its_own_answer_or_error(server, model):
    choose, largest = random.Random(0).choice, 0
    ways = ["[{0}, count]"] * 12 + ["fail(ValueError({0}))", "fail(KeyError({0}))", "...", "{{{0}}}"]
    for _ in range(6):
        chosen = [choose(ways) for _ in range(40)]
        replies = together(server, [{"do": way.format(number)} for number, way in enumerate(chosen)], model)
        for number, (way, reply) in enumerate(zip(chosen, replies, strict=True)):
            if way == ways[0]:
                assert reply.predictions[0][0] == number
                largest = max(largest, reply.predictions[0][1])
            elif "ValueError" in way:
                assert (reply.status, reply.error) == (400, str(number))
            else:
                assert reply.status == 500
    assert largest > 1


def test_the_metrics_count_rows_and_batches(server):
    before = server.stats("m")
    assert server.predict("m", [{"do": "count"}] * 70).predictions == [64] * 64 + [6] * 6
    wait_for(lambda: server.stats("m")["inference_count"] == before["inference_count"] + 70)
    assert server.stats("m")["execution_count"] == before["execution_count"] + 2


def test_instances_are_light_processes_that_share_the_rows_and_have_their_own_helpers(server):
    pids = server.predict("two", [{"do": "time.sleep(0.01) or os.getpid()"}] * 8).predictions
    assert sorted(pids) == sorted([each.pid for each in handler_processes(server, "two")] * 4)
    assert [do(server, "helper.NAME", model).predictions for model in ("m", "two")] == [["m"], ["two"]]
    heavy = "sorted({'onnx', 'onnxruntime', 'fastapi', 'pydantic', 'uvloop'} & set(sys.modules))"
    assert do(server, heavy).predictions == [[]]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("os._exit(3)", "status 3"),
        ("sys.exit(0)", "status 0"),
        ("ctypes.string_at(0)", "SIGSEGV"),
        ("time.sleep(99)", "SIGKILL"),
    ],
)
def test_a_crash_or_a_hang_fails_its_callers_and_it_is_restarted(server, code, cause):
    (pid,) = do(server, "subprocess.Popen(['sleep', '60']).pid").predictions
    (started,) = [each for each in handler_processes(server, "m")[0].children() if each.pid == pid]
    deaths, others = len(server.logs("process died")), handler_processes(server, "two")
    with ThreadPoolExecutor(1) as pool:
        doomed = pool.submit(do, server, code)
        assert server.infer("graph", {"x": np.zeros((1, 4), "f4")})["y"].tolist() == [[1] * 4]
        assert doomed.result().refuses("--max-run-seconds" if "sleep" in code else "died", 500)
    assert server.predict("m", [7]).predictions == [7]
    assert [line["cause"] for line in server.logs("process died")[deaths:]] == [cause]
    assert (handler_processes(server, "two"), server.get("/v2/health/live").status) == (others, 200)
    wait_for(lambda: has_ended(started) and server.get("/v2/models/m/ready").status == 200)


def test_whatever_it_prints_becomes_json_lines(server):
    do(server, "print('plain \"é\"\\nsecond', file=sys.stderr)")
    do(server, "ctypes.CDLL(None).printf(b'from C\\n')")
    do(server, "os.system('echo from a shell')")
    do(server, "os.write(1, b'bad \\xff\\n')")
    do(server, "print('x' * 300_000)")
    do(server, "print('no end', end='')")
    lines = wait_for(lambda: "no end" in printed(server) and printed(server))
    assert {'plain "é"', "second", "from C", "from a shell", "bad \ufffd"} <= set(lines)
    assert sum(len(line) for line in lines if set(line) == {"x"}) == 300_000
    assert all(line.startswith("{") for line in server.stderr.splitlines())
    assert "from C" not in server.stdout


def test_callers_that_hang_up_cost_the_others_nothing(server):
    body = b'{"instances": [{"do": "time.sleep(0.002) or %03d"}]}'
    head = b"POST /v1/models/m:predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body % 0)
    connections = {number: server.connect() for number in range(100, 200)}
    for number, connection in connections.items():
        connection.send(head + body % number)
    for number in random.Random(0).sample(sorted(connections), 40):
        connections.pop(number).close()
    for number, connection in connections.items():
        assert connection.receive().predictions == [number]
        connection.close()


def test_a_large_row_and_answer_cross_whole(server):
    row = "".join(map(str, range(600_000)))
    assert server.predict("m", [row, 1]).predictions == [row, 1]


def test_nothing_outlives_a_killed_server(server):
    do(server, "subprocess.Popen(['sleep', '60']).pid")
    processes = handler_processes(server)
    processes += [child for each in processes for child in each.children()]
    assert len(processes) == 4
    server.process.kill()
    wait_for(lambda: all(map(has_ended, processes)), 10)
