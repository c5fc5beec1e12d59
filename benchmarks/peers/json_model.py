"""One-row Open Inference Protocol requests, for the peers that leave the wire format to their user.

Nothing is validated, which favours them.
"""

from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from benchmarks.peers.session import group_by_shape, open_session

DTYPES = {"FP32": np.float32, "INT64": np.int64}


def stack(rows: list[list[float]], first: dict[str, Any]) -> NDArray[Any]:
    return np.array(rows, DTYPES[first["datatype"]]).reshape(len(rows), *first["shape"][1:])


class JsonModel:
    def __init__(self, model: str) -> None:
        self.session = open_session(model)
        self.output = self.session.get_outputs()[0].name

    def answer(self, bodies: list[bytes]) -> list[bytes]:
        requests = [orjson.loads(body)["inputs"] for body in bodies]
        replies = [b""] * len(requests)
        for group in group_by_shape(len(inputs[0]["data"]) for inputs in requests):
            batch = {
                tensor["name"]: stack([requests[i][slot]["data"] for i in group], tensor)
                for slot, tensor in enumerate(requests[group[0]])
            }
            [result] = self.session.run([self.output], batch)
            output = {"name": self.output, "datatype": "FP32", "shape": [1, *result.shape[1:]]}
            reply = {"outputs": [output]}
            for position, row in zip(group, result.reshape(len(group), -1), strict=True):
                output["data"] = row
                replies[position] = orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)
        return replies
