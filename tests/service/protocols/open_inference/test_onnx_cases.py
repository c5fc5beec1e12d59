"""ONNX's own backend cases, through HTTP."""

import tarfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support.outside import data
from tests.support.servers import serving


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    unpacked, repository = tmp_path_factory.mktemp("cases"), tmp_path_factory.mktemp("linked")
    with tarfile.open(data("onnx-cases.tar.xz")) as archive:
        archive.extractall(unpacked, filter="data")
    for folder in unpacked.glob("*/*"):
        (repository / f"{folder.parent.name}-{folder.name}").symlink_to(folder)
    return repository


def read(folder, role, values):
    tensors = [onnx.load_tensor(folder / f"{role}_{index}.pb") for index in range(len(values))]
    return {value.name: numpy_helper.to_array(tensor) for value, tensor in zip(values, tensors, strict=True)}


def test_every_case_passes_in_json_and_binary(cases, lane):
    with serving(cases, *lane) as server:
        assert server.logs("model unavailable") == []
        assert len(server.logs("model ready")) == 378
        for case in cases.iterdir():
            graph = onnx.load(case / "model.onnx").graph
            weights = {tensor.name for tensor in graph.initializer}
            inputs = read(case / "test_data_set_0", "input", [each for each in graph.input if each.name not in weights])
            expected = read(case / "test_data_set_0", "output", graph.output)
            for binary in (False, True):
                found = server.infer(case.name, inputs, binary)
                for name, array in expected.items():
                    assert (found[name].shape, found[name].dtype) == (array.shape, array.dtype), case.name
                    if array.dtype.kind == "f":
                        np.testing.assert_allclose(found[name], array, rtol=1e-3, atol=1e-5, err_msg=case.name)
                    else:
                        np.testing.assert_array_equal(found[name], array, err_msg=case.name)
