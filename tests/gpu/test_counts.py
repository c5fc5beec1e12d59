"""What a warm batch of a real model costs, in the stand-in's counts. docs/gpu.md gives these figures."""

import pytest

from benchmarks.workloads import resnet50
from tests.support.encoders import tokens
from tests.support.servers import body_of
from tests.support.task_models import b64, file_of, photo

MINILM, NAME = "hf://Xenova/all-MiniLM-L6-v2", "all-MiniLM-L6-v2"
FP16 = ("--set", "precision=fp16")
# Flags, and the most kernels in a batch.
SETUPS = {"fp32": ((), 80), "fp16": (FP16, 70), "fp16 in graphs": ((*FP16, "--set", "cuda_graphs=true"), 70)}


@pytest.fixture(scope="module", params=SETUPS)
def minilm(request, serve):
    flags, most_kernels = SETUPS[request.param]
    with serve(MINILM, *flags) as server:
        server.most_kernels, server.captures = most_kernels, "graphs" in request.param
        yield server


def tensors(rows, length):
    inputs = tokens(rows, length)
    return inputs | {"token_type_ids": inputs["input_ids"] * 0}


def embed(server, rows, length):
    response = server.request("POST", "/v1/embeddings", {"input": ["taxi " * (length - 2)] * rows})
    assert response.status == 200, response.body
    assert (len(response.json()["data"]), response.json()["usage"]["total_tokens"]) == (rows, rows * length)


def assert_lean(server, counts, batches=1):
    assert (counts.waits, counts.pageable_copies, counts.device_allocations) == (batches, 0, 0)
    assert batches * 20 < counts.kernels <= batches * server.most_kernels
    assert (counts.graph_launches, counts.launches) == ((batches, 0) if server.captures else (0, counts.kernels))


@pytest.mark.parametrize(("rows", "length"), [(8, 128), (1, 3), (3, 77), (100, 17), (13, 300), (16, 512)])
def test_a_batch_of_minilm_at_any_size(minilm, rows, length):
    with minilm.gpu.counting() as counts:
        assert minilm.infer(NAME, tensors(rows, length), binary=True)["last_hidden_state"].shape == (rows, length, 384)
    assert_lean(minilm, counts)
    with minilm.gpu.counting() as counts:
        embed(minilm, rows, length)
    assert_lean(minilm, counts)


def test_minilm_holds_under_a_gibibyte_after_a_large_request_and_at_its_peak(minilm):
    with minilm.gpu.counting() as counts:
        minilm.infer(NAME, tensors(100, 512), binary=True)
        embed(minilm, 100, 512)
    assert_lean(minilm, counts, batches=14)
    print(f"{counts.device_bytes[0] >> 20} MiB")
    assert 43 * 2**20 < counts.device_bytes[0] == counts.peak_device_bytes[0] < 2**30


def test_requests_that_fit_no_bucket_do_not_pile_up_memory(minilm):
    """The last one's memory is kept, so this comes after the test above."""

    def left_padded(length):
        inputs = tensors(16, length)
        inputs["attention_mask"][0, 0] = 0
        assert minilm.infer(NAME, inputs, binary=True)["last_hidden_state"].shape == (16, length, 384)
        return minilm.gpu.counts().device_bytes[0]

    before = minilm.gpu.counts().device_bytes[0]
    most = max(left_padded(length) for length in range(257, 512, 8))
    print(f"{before >> 20} MiB before, and at most {most >> 20} MiB after a request")
    assert before < most < 4 * before
    with minilm.gpu.counting() as counts:
        minilm.infer(NAME, tensors(8, 128), binary=True)
    assert_lean(minilm, counts)


def test_minilm_refuses_a_token_too_many(minilm):
    with minilm.gpu.counting() as counts:
        assert minilm.post(NAME, body_of(tensors(1, 513))).refuses("length 513 is over the model's limit of 512")
    assert counts.kernels == 0


@pytest.mark.parametrize("setup", ["fp32", "fp16 in graphs"])
def test_resnet50_from_picture_files(serve, tmp_path, setup):
    resnet50(tmp_path)
    with serve(tmp_path / "resnet50.onnx", *SETUPS[setup][0]) as server:
        server.most_kernels, server.captures = 185, "graphs" in setup
        for rows in (8, 1, 5):
            pictures = [b64(file_of(photo(300 + 90 * row, 700 - 50 * row), "JPEG")) for row in range(rows)]
            with server.gpu.counting() as counts:
                assert len(server.predict("resnet50", pictures).predictions) == rows
            assert_lean(server, counts)
        print(f"{counts.kernels} kernels, {counts.device_bytes[0] >> 20} MiB")
        assert counts.device_bytes[0] < 1.5 * 2**30
