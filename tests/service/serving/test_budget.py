"""The server's memory has a ceiling, whatever its callers do."""

import asyncio
import contextlib
import mmap
import signal
import threading

import grpc
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tritonclient.grpc import service_pb2

from jitney.serving import budget as budgets
from jitney.serving.budget import SLOT_BYTES, Budget, Holding, limits_of
from jitney.settings import Settings
from jitney_runtime import OverloadedError
from tests.support import mistakes
from tests.support.mistakes import Watch, cpu_seconds, megabytes
from tests.support.servers import body_of, post_bytes, serving, wait_for
from tests.support.task_models import file_of
from tests.support.traffic import added

MIB, GIB = 2**20, 2**30
BUDGET = 128 * MIB


@pytest.mark.parametrize(
    ("settings", "cgroup_bytes", "limit"),
    [
        ({}, None, GIB),
        ({}, 16 * GIB, GIB),
        ({}, 2 * GIB, GIB // 2),
        ({"max_memory_bytes": 3 * GIB}, 2 * GIB, 3 * GIB),
        ({"max_memory_bytes": MIB}, None, MIB),
        ({"max_total_body_bytes": 2 * GIB}, GIB, 2 * GIB),
        ({"max_queue_bytes": 2 * GIB, "max_memory_bytes": MIB}, None, 2 * GIB),
    ],
)
def test_the_limit_follows_from_the_settings(settings, cgroup_bytes, limit):
    assert limits_of(Settings(**settings), cgroup_bytes)[0] == limit


STEPS = st.tuples(st.integers(0, 5), st.sampled_from(["hold", "hold_body", "release"]), st.integers(0, 2 * BUDGET))


@given(st.lists(STEPS, max_size=40))
def test_two_fronts_share_one_budget_and_a_call_alone_always_fits(steps):
    memory, settings = mmap.mmap(-1, 2 * SLOT_BYTES), Settings(max_memory_bytes=BUDGET)
    fronts = [Budget(settings, memory, slot) for slot in (0, 1)]
    holdings = [Holding(fronts[call % 2]) for call in range(6)]
    largest_body = BUDGET // 4
    for call, action, nbytes in steps:
        with contextlib.suppress(OverloadedError):
            arguments = {"hold": [nbytes], "hold_body": [nbytes % largest_body], "release": []}[action]
            getattr(holdings[call], action)(*arguments)
        assert 0 <= fronts[0].held_bytes() == fronts[1].held_bytes() <= BUDGET + largest_body
    for holding in holdings:
        holding.release()
    assert fronts[0].held_bytes() == 0
    holdings[0].hold_body(2 * BUDGET)
    assert holdings[0].try_to_hold(10 * BUDGET)


def test_a_call_waits_for_room_and_is_refused_if_none_comes(monkeypatch):
    monkeypatch.setattr(budgets, "LONGEST_WAIT_SECONDS", 0.2)
    budget = Budget(Settings(max_memory_bytes=BUDGET))
    first, second, third, gone, small = (Holding(budget) for _ in range(5))

    async def scenario():
        outcomes = asyncio.Queue()
        first.hold(BUDGET)
        for holding in (gone, second, third):
            holding.wait_to_hold(BUDGET, lambda error, holding=holding: outcomes.put_nowait((holding, type(error))))
        assert small.try_to_hold(1000) and outcomes.empty()
        gone.release()
        first.release()
        return [await outcomes.get(), await outcomes.get()]

    assert asyncio.run(scenario()) == [(second, type(None)), (third, OverloadedError)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return mistakes.save_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def started(folder):
    flags = ("--max-memory-bytes", BUDGET, "--max-upload-seconds", 3, "--grpc-port", 0, "--max-grpc-calls", 4)
    with serving(folder, *flags, "--threads", 4) as server:
        yield server
        assert not [line for line in server.logs() if line["level"] == "error"]


@pytest.fixture
def server(started):
    yield started
    wait_for(lambda: started.metric("jitney_held_bytes") == 0)


def test_bodies_of_the_wrong_shape_are_freed_at_the_reply(server):
    mistakes.wrong_shapes(server, 2)
    before = megabytes(server)
    assert mistakes.wrong_shapes(server, 12) == [400] * 12  # 264 MB
    assert megabytes(server) - before < 100


def test_unread_replies_are_counted_and_their_readers_cut_off(server):
    with Watch(server) as watch, mistakes.unread_replies(server) as connections:
        statuses = [int(connection.reader.readline().split()[1]) for connection in connections]
        assert 40e6 <= server.metric("jitney_held_bytes") <= BUDGET
        assert added(server) == 1
        wait_for(lambda: server.metric("jitney_held_bytes") == 0)
        with contextlib.suppress(ConnectionResetError):
            assert len(connections[statuses.index(200)].reader.read()) < 40e6
    assert set(statuses) == {200, 503}
    assert watch.growth < 450  # the replies have 800 MB


def test_unread_replies_over_grpc_are_counted_and_their_stream_cut_off(server):
    tensor = {"name": "x", "datatype": "FP32", "shape": [100, 1]}
    request = service_pb2.ModelInferRequest(model_name="spread", inputs=[tensor], raw_input_contents=[bytes(400)])
    options = [("grpc.http2.bdp_probe", 0), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(server.grpc, options) as channel:
        stream = channel.stream_stream(mistakes.INFER.replace("ModelInfer", "ModelStreamInfer"))
        unread = stream(iter([request.SerializeToString()] * 10))
        wait_for(lambda: server.metric("jitney_held_bytes") >= 40e6)
        assert server.metric("jitney_held_bytes") <= BUDGET
        wait_for(lambda: server.metric("jitney_held_bytes") == 0)
        unread.cancel()


def test_a_refusal_for_memory_says_when_to_come_back(server):
    body = body_of({"x": np.ones((100, 1), "f4")}, parameters={"binary_data_output": True})
    with contextlib.ExitStack() as stack:
        # One after the other: a reply counts for more while it is being written, and could shut the second out.
        for _ in range(2):
            (connection,) = stack.enter_context(mistakes.unread_replies(server, 1))
            assert b" 200 " in connection.reader.readline()
        refused = server.post("spread", body)
    assert refused.refuses(f"its limit is {BUDGET} bytes", 503) and int(refused.headers["Retry-After"]) >= 1


def test_pixels_are_counted_before_they_are_decoded(server):
    picture = mistakes.large_picture(5000)
    with Watch(server) as alone:
        assert server.predict("colours", picture).predictions[0][0]["label"] == "red"
    with Watch(server) as together:
        statuses = mistakes.at_once(6, lambda: server.predict("colours", picture).status)
    assert 200 in statuses and set(statuses) <= {200, 503}
    assert together.peak - alone.first < 2 * alone.growth + 50


def test_pictures_of_callers_who_hung_up_are_not_decoded(server):
    small, started = file_of(Image.new("RGB", (20, 20), "blue")), cpu_seconds(server)
    assert server.predict("colours", mistakes.large_picture()).status == 200
    for_one = cpu_seconds(server) - started
    mistakes.pictures_and_hanging_up(server)
    assert server.predict("colours", small).predictions[0][0]["label"] == "blue"
    wait_for(lambda: server.metric("jitney_held_bytes") == 0)
    assert cpu_seconds(server) - started < 5 * for_one


def test_rows_as_columns_are_served_past_the_limit_on_instances(server):
    rows = [[row, 0, 0, 0] for row in range(20_000)]
    assert server.predict("m", rows).refuses("10000", 413)
    assert server.predict("m", {"inputs": rows}).json()["outputs"] == (np.array(rows) + 1).tolist()


def test_a_queued_requests_tensors_are_counted(server):
    with contextlib.closing(server.connect()) as running:
        running.send(post_bytes("busy", body_of({"steps": np.array(500_000)})))
        wait_for(lambda: server.metric("jitney_held_bytes") > 0)
        assert running.receive().status == 200


def test_grpc_messages_on_their_way_in_are_limited_in_number(server):
    release = threading.Event()

    def never_sent():
        release.wait()
        yield from ()

    with grpc.insecure_channel(server.grpc) as channel:
        calls = [channel.stream_unary(mistakes.INFER).future(never_sent()) for _ in range(5)]
        (refused,) = wait_for(lambda: [call for call in calls if call.done()])
        is_live = channel.unary_unary(mistakes.INFER.replace("ModelInfer", "ServerLive"))(b"")
        release.set()
        assert (refused.code().name, "their limit is 4" in refused.details()) == ("UNAVAILABLE", True)
        assert service_pb2.ServerLiveResponse.FromString(is_live).live


def test_sigterm_ends_the_server_in_time_whatever_is_under_way(folder):
    with serving(folder, "--drain-seconds", 0.1, "--shutdown-seconds", 1) as server, contextlib.ExitStack() as stack:
        stack.enter_context(mistakes.unread_replies(server, 2))
        unfinished, endless = (stack.enter_context(contextlib.closing(server.connect())) for _ in range(2))
        unfinished.send(post_bytes("m", bytes(MIB))[:-1])
        endless.send(post_bytes("busy", body_of({"steps": np.array(10**15)})))
        wait_for(lambda: server.metric("jitney_running_batches", model="busy"))
        mistakes.pictures_and_hanging_up(server)
        server.process.send_signal(signal.SIGTERM)
        # The others would hold it for a minute or more. The rest of this is room for a busy machine.
        assert server.process.wait(6) == 0
