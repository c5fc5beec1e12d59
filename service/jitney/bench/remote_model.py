"""One model on a running server, as the protocol's routes show it."""

import re
from dataclasses import dataclass, replace
from typing import TypeVar
from urllib.parse import quote, unquote

import msgspec

from jitney.bench.endpoint import Body, Endpoint, complaint
from jitney_runtime.core.errors import JitneyError, quote_all

_MODEL_PATH = re.compile(r"(?P<model>.*/v2/models/(?P<name>[^/]+)(/versions/[^/]+)?)(/infer)?")
T = TypeVar("T")


class Input(msgspec.Struct):
    name: str
    datatype: str
    shape: list[int]


class _Metadata(msgspec.Struct):
    inputs: list[Input]


class _Counts(msgspec.Struct):
    name: str
    inference_count: int = 0
    execution_count: int = 0


class _Statistics(msgspec.Struct):
    model_stats: list[_Counts]


@dataclass(frozen=True)
class RemoteModel:
    name: str
    endpoint: Endpoint
    takes_rows: bool = False  # so its requests go to :predict

    @classmethod
    def find(cls, endpoint: Endpoint) -> "RemoteModel":
        """The model that the path names, or else the server's only one."""
        if named := _MODEL_PATH.fullmatch(endpoint.path):
            return cls(unquote(named["name"]), replace(endpoint, path=named["model"]))
        models = replace(endpoint, path=re.sub("(/v2(/models)?)?$", "", endpoint.path) + "/v2/models")
        advice = f"name one as {models.url}/NAME"
        listing = _read(_below(models, "stats"), _Statistics, f"cannot list the server's models, so {advice}")
        names = sorted({counts.name for counts in listing.model_stats})
        if len(names) != 1:
            raise JitneyError(f"the server has {len(names)} models ready ({quote_all(names)}); {advice}")
        return cls(names[0], _below(models, quote(names[0], safe="")))

    @property
    def infer(self) -> Endpoint:
        if self.takes_rows:
            root, _, model = self.endpoint.path.rpartition("/v2/models/")
            return replace(self.endpoint, path=f"{root}/v1/models/{model}:predict")
        return _below(self.endpoint, "infer")

    def inputs(self) -> list[Input]:
        return _read(self.endpoint, _Metadata, "cannot read the model's signature").inputs

    def refusal(self, body: Body) -> str | None:
        """Why the server does not answer this request, or None if it does."""
        status, reply = self.infer.ask(body)
        return None if status == 200 else explain(status, reply)

    def rows_and_batches(self) -> tuple[int, int] | None:
        """How many have run so far. None without Triton's statistics extension, or once the server is gone."""
        try:
            versions = _read(_below(self.endpoint, "stats"), _Statistics, "no statistics").model_stats
        except JitneyError:
            return None
        return sum(each.inference_count for each in versions), sum(each.execution_count for each in versions)


def _below(endpoint: Endpoint, segment: str) -> Endpoint:
    return replace(endpoint, path=f"{endpoint.path}/{segment}")


def _read(endpoint: Endpoint, kind: type[T], failure: str) -> T:
    status, reply = endpoint.ask()
    if status != 200:
        raise JitneyError(f"{failure}: {explain(status, reply)}")
    try:
        return msgspec.json.decode(reply, type=kind)
    except msgspec.DecodeError as error:
        raise JitneyError(f"{failure}: {endpoint.url} does not speak the Open Inference Protocol ({error})") from error


def explain(status: int, reply: bytes) -> str:
    advice = "; give a valid key with --api-key or JITNEY_API_KEY" if status in (401, 403) else ""
    return f"status {status}, {complaint(reply) or 'with no reason'}{advice}"
