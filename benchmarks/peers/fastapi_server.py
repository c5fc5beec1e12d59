"""Plain FastAPI: one run for each request. Arguments: MODEL ROUTE PORT."""

import sys

import uvicorn
from fastapi import FastAPI, Request, Response
from prometheus_client import Histogram, make_asgi_app

from benchmarks.peers.json_model import JsonModel


def create_app(model: JsonModel, route: str) -> FastAPI:
    app = FastAPI()
    duration = Histogram("request_seconds", "Time taken to answer a request")

    # With one core, a hop to the thread pool would only add cost.
    @app.post(route)
    async def infer(request: Request) -> Response:
        with duration.time():
            return Response(model.answer([await request.body()])[0], media_type="application/json")

    app.mount("/metrics", make_asgi_app())
    return app


if __name__ == "__main__":
    app = create_app(JsonModel(sys.argv[1]), route=sys.argv[2])
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[3]), loop="uvloop", http="httptools", log_level="warning")
