"""The stand-in catches what it claims to. Other tests' "no rule was broken" means something only if these pass."""

import ctypes
import signal
import threading

import numpy as np
import pytest

from tests.standin import Standin, counting, counts_here

driver = pytest.importorskip("cuda.bindings.driver")
pytestmark = pytest.mark.standin

NON_BLOCKING = 1
GLOBAL_MODE = 0


def on_standin(*violations, exit_code=0, **settings):
    """Makes a test of a function, which runs in a child process and must break exactly these rules."""

    def decorate(scenario):
        def test(tmp_path):
            standin = Standin(tmp_path, ops=False, **settings)
            script = f"import tests.standin.test_rules as it; it.use_gpu(0); it.{scenario.__name__}.scenario()"
            done = standin.run("-c", script)
            assert done.returncode == exit_code, done.stderr
            assert [line.partition(":")[0] for line in standin.violations()] == list(violations)

        test.scenario = scenario
        return test

    return decorate


def ok(result):
    status, *values = result
    assert status == 0, status
    return values[0] if values else None


def runtime(function, *arguments):
    """Gives the status. Every argument is a handle, an address or a size, unless it is of a ctypes type."""
    words = [ctypes.c_size_t(int(each)) if hasattr(each, "__int__") else each for each in arguments]
    return getattr(ctypes.CDLL("libcudart.so.13"), function)(*words)


def use_gpu(index):
    ok(driver.cuInit(0))
    ok(driver.cuCtxSetCurrent(ok(driver.cuDevicePrimaryCtxRetain(index))))


def new_stream(flags=NON_BLOCKING):
    return ok(driver.cuStreamCreate(flags))


def pinned(*values):
    address = ok(driver.cuMemAllocHost(4 * len(values)))
    array = np.frombuffer((ctypes.c_float * len(values)).from_address(address), np.float32)
    array[:] = values
    return array


def on_device(*values):
    address = ok(driver.cuMemAlloc(4 * len(values)))
    ok(driver.cuMemcpyHtoD(address, pinned(*values).ctypes.data, 4 * len(values)))
    return address


def upload(target, array, stream):
    ok(driver.cuMemcpyHtoDAsync(target, array.ctypes.data, array.nbytes, stream))


def download(array, source, stream):
    ok(driver.cuMemcpyDtoHAsync(array.ctypes.data, source, array.nbytes, stream))


def read(source, stream):
    """Through pageable memory, so it waits."""
    value = np.zeros(1, np.float32)
    download(value, source, stream)
    return value.item()


def square(source, target, stream):
    """The one kernel that is easy to launch from here: a product of 1 x 1 matrices."""
    handle, one, zero = ctypes.c_void_p(), ctypes.byref(ctypes.c_float(1)), ctypes.byref(ctypes.c_float(0))
    assert runtime("cublasLtCreate", ctypes.byref(handle)) == 0
    assert runtime("cublasSetStream_v2", handle, stream) == 0
    return runtime("cublasSgemm_v2", handle, 0, 0, 1, 1, 1, one, source, 1, source, 1, zero, target, 1)


def end_capture(stream):
    """Gives the status, and a function that replays the graph and waits."""
    graph, instance = ctypes.c_void_p(), ctypes.c_void_p()

    def replay():
        assert runtime("cudaGraphInstantiate", ctypes.byref(instance), graph, 0) == 0
        assert runtime("cudaGraphLaunch", instance, stream) == 0
        ok(driver.cuStreamSynchronize(stream))

    return runtime("cudaStreamEndCapture", stream, ctypes.byref(graph)), replay


def on_another_thread(work):
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    return results[0]


@on_standin()
def test_work_runs_only_when_it_is_waited_for():
    source, result, stream = on_device(7), pinned(0), new_stream()
    with counting() as counts:
        download(result, source, stream)
        ok(driver.cuStreamSynchronize(new_stream()))
        ok(driver.cuStreamSynchronize(0))
        assert result[0] == 0
        ok(driver.cuStreamSynchronize(stream))
        assert result[0] == 7
    assert (counts.waits_by_kind, counts.copies) == ({"stream": 3}, {"pinned download": 1})


@on_standin()
def test_streams_are_ordered_only_by_an_event_and_only_as_far_as_it_was_recorded():
    buffer, first, second, event = on_device(0), new_stream(), new_stream(), ok(driver.cuEventCreate(0))
    upload(buffer, pinned(1), first)
    ok(driver.cuEventRecord(event, first))
    upload(buffer, pinned(2), first)
    assert read(buffer, second) == 0
    ok(driver.cuStreamWaitEvent(second, event, 0))
    ok(driver.cuEventRecord(event, first))
    assert read(buffer, second) == 1
    ok(driver.cuEventSynchronize(event))
    assert read(buffer, second) == 2


@on_standin()
def test_a_blocking_stream_and_the_default_one_wait_for_each_other():
    buffer, blocking = on_device(0), new_stream(flags=0)
    upload(buffer, pinned(1), blocking)
    assert read(buffer, 0) == 1
    upload(buffer, pinned(2), 0)
    assert (read(buffer, new_stream()), read(buffer, blocking)) == (1, 2)


@on_standin("bad handle")
def test_a_destroyed_stream_finishes_its_work_and_takes_no_more():
    buffer, stream = on_device(0), new_stream()
    upload(buffer, pinned(1), stream)
    ok(driver.cuStreamDestroy(stream))
    assert driver.cuStreamSynchronize(stream)[0] == 400
    ok(driver.cuCtxSynchronize())
    assert read(buffer, 0) == 1


@on_standin("stale host source")
def test_a_pinned_source_must_not_change_before_its_copy_runs_but_a_pageable_one_may():
    buffer, stream = on_device(0), new_stream()
    for source, arrives in ((np.ones(1, np.float32), 1), (pinned(1), 2)):
        upload(buffer, source, stream)
        source[0] = 2
        assert read(buffer, stream) == arrives


@on_standin()
def test_an_upload_overlaps_only_another_streams_unfinished_kernel():
    buffer, other, source, runs, copies = on_device(3), on_device(0), pinned(1), new_stream(), new_stream()
    with counting() as counts:
        upload(other, source, copies)
        assert square(buffer, buffer, runs) == 0
        upload(other, source, runs)
        upload(other, source, copies)
        assert read(buffer, runs) == 9
        upload(other, source, copies)
    assert (counts.overlapped_uploads, counts.launches, counts.kernels) == (1, 1, 1)


@on_standin(exit_code=-signal.SIGSEGV)
def test_the_host_cannot_read_the_device():
    ctypes.string_at(int(on_device(1)), 4)


@on_standin("out of bounds", "bad argument", "bad free")
def test_bad_addresses_are_refused():
    buffer, host = on_device(1), pinned(1, 2).ctypes.data
    assert driver.cuMemcpyHtoD(buffer, host, 8)[0] == 1
    assert driver.cuMemcpyHtoD(host, int(buffer), 4)[0] == 1
    assert driver.cuMemFree(host)[0] == 1


@on_standin("no context", "wrong GPU", "wrong GPU")
def test_work_needs_the_right_context():
    buffer, stream = on_device(1), new_stream()
    assert on_another_thread(lambda: driver.cuMemAlloc(4)[0]) == 201
    use_gpu(1)
    assert square(buffer, buffer, stream) != 0
    assert driver.cuEventRecord(ok(driver.cuEventCreate(0)), stream)[0] == 400


@on_standin("bad launch shape", "bad launch shape")
def test_launch_shapes_are_checked():
    kernel = ok(driver.cuModuleGetFunction(ok(driver.cuModuleLoadData(b"image")), b"kernel"))
    for blocks, threads, status in ((1, 1024, 0), (0, 32, 9), (1, 1025, 9)):
        assert runtime("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, 0, 0, 0) == status


@on_standin(mb=1)
def test_memory_is_counted_and_runs_out_without_lasting_harm():
    with counting() as counts:
        first = ok(driver.cuMemAlloc(2**20 - 8))
        assert driver.cuMemAlloc(9)[0] == 2
        ok(driver.cuMemFree(first))
        ok(driver.cuMemAlloc(9))
        pinned(1, 2)
    assert (counts.device_allocations, counts.failed_allocations, counts.device_frees) == (2, 1, 1)
    assert (counts.device_bytes, counts.peak_device_bytes, counts.pinned_bytes) == ([9, 0], [2**20 - 8, 0], 8)
    assert counts_here(restart_peaks=True).peak_device_bytes == [9, 0]


@on_standin("illegal address")
def test_a_graph_runs_only_when_launched_and_keeps_its_addresses():
    buffer, stream = on_device(2), new_stream()
    with counting() as counts:
        assert runtime("cudaStreamBeginCapture", stream, GLOBAL_MODE) == 0
        assert square(buffer, buffer, stream) == 0
        _, replay = end_capture(stream)
        replay()
        replay()
    assert read(buffer, stream) == 16
    assert (counts.captures, counts.launches, counts.graph_launches, counts.kernels) == (1, 0, 2, 2)
    ok(driver.cuMemFree(buffer))
    with pytest.raises(AssertionError, match=r"700|ILLEGAL_ADDRESS"):
        replay()
    assert driver.cuMemAlloc(4)[0] == 700


@on_standin("stale host source")
def test_a_captured_copy_keeps_its_sources_address():
    buffer, source, stream = on_device(0), np.ones(1, np.float32), new_stream()
    assert runtime("cudaStreamBeginCapture", stream, GLOBAL_MODE) == 0
    upload(buffer, source, stream)
    _, replay = end_capture(stream)
    replay()
    source[0] = 2
    replay()
    assert read(buffer, stream) == 2


@on_standin(*["spoiled capture"] * 3)
def test_another_thread_on_another_gpu_spoils_a_capture():
    stream = new_stream()
    use_gpu(1)
    buffer, other = on_device(0), new_stream()
    for call in (
        lambda: driver.cuMemAlloc(4),
        lambda: driver.cuMemFree(buffer),
        lambda: driver.cuStreamSynchronize(other),
    ):
        assert runtime("cudaStreamBeginCapture", stream, GLOBAL_MODE) == 0
        assert on_another_thread(lambda call=call: use_gpu(1) or call()[0]) == 900
        assert end_capture(stream)[0] == 901


@on_standin("spoiled capture")
def test_a_capture_cannot_wait_for_work_outside_it():
    stream, event = new_stream(), ok(driver.cuEventCreate(0))
    ok(driver.cuEventRecord(event, new_stream()))
    assert runtime("cudaStreamBeginCapture", stream, GLOBAL_MODE) == 0
    assert driver.cuStreamWaitEvent(stream, event, 0)[0] == 905
    assert end_capture(stream)[0] == 901


@on_standin("missing call")
def test_a_call_that_it_lacks_fails_loudly():
    with pytest.raises(RuntimeError, match="cuMemAllocManaged"):
        driver.cuMemAllocManaged(4, 1)
    assert runtime("cudaHostRegister", 0, 4, 0) == 801
    assert runtime("cudnnBackendFinalize", 0) == 0
    assert counts_here().stubs == {"cudnnBackendFinalize": 1}
