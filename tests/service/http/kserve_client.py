"""kserve_client.py URL ROWS: prints the model mlp's answer, asked for in JSON and in binary."""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig


async def main(url, rows):
    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    assert await client.is_server_live(url)
    assert await client.is_server_ready(url)
    assert await client.is_model_ready(url, "mlp")
    answers = []
    for binary in (False, True):
        x = InferInput("x", list(rows.shape), "FP32")
        x.set_data_from_numpy(rows, binary_data=binary)
        response = await client.infer(url, InferRequest("mlp", [x]), model_name="mlp")
        answers.append(response.outputs[0].as_numpy().tolist())
    await client.close()
    print(json.dumps(answers))


asyncio.run(main(sys.argv[1], np.array(json.loads(sys.argv[2]), np.float32)))
