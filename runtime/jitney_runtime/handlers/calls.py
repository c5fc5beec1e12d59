"""One model's call to another. The caller's instance waits meanwhile, so a cycle of calls would never end."""

from collections.abc import Iterable

from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import ModelVersion
from jitney_runtime.core.engine import Engine, infer
from jitney_runtime.core.errors import CodeError, quote
from jitney_runtime.core.request import Request

# Each call in progress: its caller, and the Python models that it needs. They are of all requests, since two requests
# that have no cycle of their own can each hold the instance that the other needs.
_waits: list[tuple[ModelVersion, frozenset[ModelVersion]]] = []


async def call(caller: ModelVersion, engine: Engine, request: Request) -> Tensors:
    needed = engine.description.python_models
    if path := _path_to(caller, needed):
        cycle = " -> ".join(quote(name) for name, _ in (caller, *path))
        raise CodeError(f"the calls {cycle} form a cycle, in which each would wait for the next")
    engine.description.signature.check_texts(request.items[0])
    lease = engine.lease()
    _waits.append((caller, needed))
    try:
        return (await infer(engine, request))[0]
    finally:
        _waits.remove((caller, needed))
        lease.release()


def _path_to(goal: ModelVersion, starts: Iterable[ModelVersion]) -> list[ModelVersion]:
    """It ends, since no call that would close a cycle is ever listed."""
    for start in starts:
        if start == goal:
            return [goal]
        awaited = {each for waiter, needed in _waits if waiter == start for each in needed}
        if rest := _path_to(goal, awaited):
            return [start, *rest]
    return []
