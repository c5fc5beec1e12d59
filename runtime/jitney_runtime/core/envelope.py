"""What a /v2 request says besides its tensors. Only a model.py reads it, in a process that imports little."""

from msgspec import Struct


class Envelope(Struct, frozen=True, array_like=True):
    id: str = ""
    parameters: str = "{}"  # JSON, without those that the server acts on
    outputs: tuple[str, ...] = ()  # those requested; none means all
    timeout: int = 0  # microseconds
