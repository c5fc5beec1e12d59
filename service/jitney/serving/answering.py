"""A `Call`'s steps as coroutines, for FastAPI and gRPC. Slow ones go to a thread."""

from collections.abc import Callable
from typing import Any

from jitney.protocols.wire import Decoded, Reply
from jitney.serving.call import SMALL_BYTES, A, Call, R, is_small


async def run(call: Call, work: Callable[[A], R], argument: A, is_slow: bool) -> R:
    return await call.off_the_loop(work, argument) if is_slow else work(argument)


async def decode(call: Call, body: Any, nbytes: int) -> Decoded:
    is_slow = call.decoder.is_slow or nbytes > SMALL_BYTES
    decoded = await run(call, call.decode, body, is_slow)
    if decoded.engine.sequences is not None and call.follow_sequence():
        decoded = await run(call, call.decode, body, is_slow)
    call.release_body()
    return decoded


async def answer(call: Call, decoded: Decoded) -> Reply:
    answers = await decoded.engine.infer_all(decoded.requests)
    return await run(call, call.encode, answers, not is_small(answers))
