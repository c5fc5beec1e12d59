"""Takes a stack through a chain of steps whole. It parts wherever a step answers some callers before others."""

from collections.abc import Mapping, Sequence
from copy import copy
from itertools import pairwise
from time import monotonic

from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.engine import OnDone, Ticket, tell
from jitney_runtime.core.request import Result, Stack, StackedAnswers, in_stacks
from jitney_runtime.core.stats import ModelStats, RunTime
from jitney_runtime.pipelines.steps import count_arrivals, count_failure, count_successes
from jitney_runtime.pipelines.wiring import Step, Wiring


def takes_stacks(wiring: Wiring) -> bool:
    """Branches would lose their running side by side, and users' code needs checks that a convoy does not make."""
    parts = [step.engine.description for step in wiring.steps]
    is_chain = all(earlier in wiring.feeders(later) for earlier, later in pairwise(wiring.steps))
    return is_chain and all(part.takes_stacks and not part.handler and not part.python_models for part in parts)


class Convoy:
    """The ticket of a stack."""

    def __init__(
        self,
        description: Description,
        stats: ModelStats,
        steps: Mapping[Step, ModelStats],
        stack: Stack,
        on_done: OnDone,
    ) -> None:
        self._outputs, self._stats, self._on_done = description.signature.outputs, stats, on_done
        self._steps = list(steps.items())
        self._where: dict[int, tuple[Ticket, int]] = {}  # by place: the step's ticket, and the place in that
        rows = description.layout.rows(stack.of(0)) if description.layout else None
        self._go(0, range(stack.size), stack.tensors, RunTime(1, rows or 1, 0, 0, 0, 0))

    def cancel(self, place: int) -> None:
        if place in self._where:
            ticket, index = self._where.pop(place)
            ticket.cancel(index)

    def _go(self, number: int, places: Sequence[int], tensors: Tensors, spent: RunTime) -> None:
        if number == len(self._steps):
            count_arrivals(self._stats, spent, len(places))
            tell(self._on_done, places, StackedAnswers({name: tensors[name] for name in self._outputs}, len(places)))
            return
        step, stats = self._steps[number]
        started, ended = monotonic(), set[int]()

        def on_results(indices: Sequence[int], results: Sequence[Result]) -> None:
            # A ticket refers back to this, so one that is kept would keep every tensor until a collection.
            ended.update(indices)
            for index in indices:
                self._where.pop(places[index], None)
            for some, answers in in_stacks(indices, results):
                theirs = [places[index] for index in some]
                if isinstance(answers, Exception):
                    tell(self._on_done, theirs, [count_failure(step, stats, started, answers)])
                    continue
                is_whole, their_time = len(some) == len(places), copy(spent)
                known = {name: array if is_whole else array[list(some)] for name, array in tensors.items()}
                known |= {name: answers[own] for own, name in step.outputs.items()}
                count_successes(stats, started, their_time, len(some))
                self._go(number + 1, theirs, known, their_time)

        stack = Stack({own: tensors[name] for own, name in step.inputs.items() if name in tensors}, len(places))
        ticket = step.engine.submit(stack, on_results)  # a refusal comes inside this call
        self._where.update({place: (ticket, index) for index, place in enumerate(places) if index not in ended})
