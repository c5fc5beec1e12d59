"""The places in the family, and what the parent does when the child in one speaks or dies."""

import asyncio
import logging
import pickle
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from jitney.server.family.orders import EngineOrders, FrontOrders
from jitney.server.family.reports import Heard, Report
from jitney.server.models import Announce
from jitney.serving.budget import Budget
from jitney.telemetry.figures import Figures
from jitney.telemetry.logs import configure_logging
from jitney_runtime.core.errors import JitneyError, quote_all
from jitney_runtime.remote.channel import LostError
from jitney_runtime.remote.children import MOST_FAILED_RESTARTS, BackOff, Child, Death

if TYPE_CHECKING:
    from jitney.server.family.parent import Parent

# A child that is slower than this to report is counted as it last did.
PATIENCE_SECONDS = 1
# One that stays silent for this long past --max-run-seconds is stuck. No probe would see that of the engine.
SILENCE_SECONDS = 60

log = logging.getLogger(__name__)


class _Post(ABC):
    """A place in the family, filled by one child after another. It is the peer of each one's channel."""

    role: str

    def __init__(self, parent: "Parent") -> None:
        self.child: Child | None = None
        self._parent = parent
        self._heard = Heard()
        self._silent_seconds = 0.0

    async def supervise(self) -> None:
        back_off = BackOff()
        while self._is_needed():
            child = self.child = self._start()
            death = await asyncio.shield(child.death)
            self.child, self._heard, self._silent_seconds = None, Heard(), 0
            if self._is_needed() or death.status:
                about = {"role": self.role, "pid": child.pid, "cause": death.cause, "models": death.models or None}
                log.error("process died", extra=about)
                self._parent.totals.note_death(self.role)
            self._bury(death)
            await asyncio.sleep(back_off.after(death.age_seconds))

    async def report(self) -> None:
        if child := self.child:
            with suppress(LostError, TimeoutError):
                asking = asyncio.create_task(child.channel.ask("report", self._heard.number))
                asking.add_done_callback(self._note_answer)
                report = await asyncio.wait_for(asyncio.shield(asking), PATIENCE_SECONDS)
                if child is self.child and report is not None:
                    self._heard.take(report)
                    self._note(report)

    def _note_answer(self, asking: "asyncio.Task[Report | None]") -> None:
        """One that comes too late to be counted still shows that the child is not stuck."""
        if not asking.cancelled() and asking.exception() is None:
            self._silent_seconds = 0

    def end_if_stuck(self, seconds: float) -> None:
        """`seconds` have passed since the last look. They are not read off a clock, which goes on during Ctrl-Z."""
        self._silent_seconds += seconds
        if self.child and self._silent_seconds > self._parent.settings.max_run_seconds + SILENCE_SECONDS:
            log.error("process stuck", extra={"role": self.role, "pid": self.child.pid})
            self.child.kill()

    def on_unusable(self, error: Exception) -> None:
        if self._has_started():
            log.error("process cannot start", extra={"role": self.role, "error": str(error)})
        else:
            self._parent.end(error)

    def on_lost(self) -> None:  # noqa: B027
        """`supervise` hears of it from the process itself."""

    @abstractmethod
    def _is_needed(self) -> bool: ...

    @abstractmethod
    def _has_started(self) -> bool:
        """Whether any child has yet done so here."""

    @abstractmethod
    def _start(self) -> Child: ...

    @abstractmethod
    def _note(self, report: Report) -> None: ...

    @abstractmethod
    def _bury(self, death: Death) -> None: ...


class FrontPost(_Post):
    role = "front"

    def __init__(self, parent: "Parent", slot: int) -> None:
        super().__init__(parent)
        self.has_listened = False
        self._slot = slot

    def on_listening(self) -> None:
        self.has_listened = True
        self._parent.note_listening()

    async def on_figures(self, model: str | None) -> tuple[Figures, list[bytes]]:
        """The versions are pickled one by one, for the front to read between its callers' turns."""
        figures = await self._parent.read_figures(model)
        return figures._replace(versions=[]), [pickle.dumps(each) for each in figures.versions]

    def _is_needed(self) -> bool:
        return not self._parent.is_stopping

    def _has_started(self) -> bool:
        return self.has_listened

    def _start(self) -> Child:
        parent = self._parent
        orders = FrontOrders(
            parent.settings,
            parent.keys,
            self._slot,
            parent.port.getsockname()[:2],
            parent.grpc_port,
            parent.started_at,
            parent.port.fileno() if len(parent.fronts) == 1 else None,
            parent.fronts_end.fileno(),
            parent.budget_file,
        )
        descriptors = [each for each in (orders.listener, orders.switchboard, orders.budget) if each is not None]
        child = Child(self.role, configure_logging, orders.run, self, descriptors)
        child.channel.send("hopeless", parent.engine.why_hopeless)
        return child

    def _note(self, report: Report) -> None:
        self._parent.totals.note_front(self, self._heard.figures)

    def _bury(self, death: Death) -> None:
        self._parent.totals.bury_front(self)
        Budget(self._parent.settings, self._parent.budget, self._slot).clear()
        self._parent.end_if_drained()
        # One that a signal ended may do better next time.
        if not self.has_listened and death.status > 0:
            self._parent.end(JitneyError("a front could not start; the log has the cause"))


class EnginePost(_Post):
    role = "engine"

    def __init__(self, parent: "Parent", announce: Announce) -> None:
        super().__init__(parent)
        self.found: Sequence[str] | None = None
        self.why_hopeless: str | None = None
        self._announce: Announce | None = announce
        self._unloaded = self._crashed = frozenset[str]()
        self._is_loaded = False
        self._failed_restarts = 0
        self._serving = set[str]()
        self._owed = set[str]()  # they served, ended an engine, and have not served since

    def end_if_stuck(self, seconds: float) -> None:
        """A large model's load may hold the interpreter for any time."""
        if self._is_loaded:
            super().end_if_stuck(seconds)

    def on_found(self, models: Sequence[str]) -> None:
        self.found = models

    async def on_url(self) -> str:
        await self._parent.is_listening.wait()
        return self._parent.url

    def on_loaded(self, is_of_use: bool) -> None:
        if is_of_use:
            self._is_loaded, self._failed_restarts = True, 0
        elif self._announce is not None:
            self._parent.end(False)
        self._announce = None

    def on_unloaded(self, models: frozenset[str]) -> None:
        self._unloaded = models

    def _is_needed(self) -> bool:
        return not self._parent.outcome.done()

    def _has_started(self) -> bool:
        return self._announce is None

    def _start(self) -> Child:
        parent, switchboard = self._parent, self._parent.engines_end.fileno()
        orders = EngineOrders(
            parent.models, parent.settings, self._announce, switchboard, self._unloaded, self._crashed
        )
        return Child(self.role, configure_logging, orders.run, self, [switchboard])

    def _note(self, report: Report) -> None:
        figures: Figures = report.rest._replace(versions=list(self._heard.figures.values()))
        self._parent.totals.note_engine(figures)
        if self._is_loaded and not figures.is_starting:
            self._serving = {each.key[0] for each in figures.versions if each.snapshot}
            self._owed &= {each.key[0] for each in figures.versions} - self._serving
            self._set_hopeless(f"{quote_all(sorted(self._owed))} did not load again" if self._owed else None)

    def _bury(self, death: Death) -> None:
        self._parent.totals.bury_engine()
        # With another model set apart, the next start may well succeed.
        if not self._is_loaded and self._crashed.issuperset(death.models):
            self._failed_restarts += 1
        if self._failed_restarts >= MOST_FAILED_RESTARTS:
            self._set_hopeless(f"its engine has failed to start {self._failed_restarts} times in a row")
        # Fronts do not listen until the models are found, so no probe could tell of this.
        if self.found is None and (death.status > 0 or self.why_hopeless):
            self._parent.end(JitneyError("the engine could not start; the log has the cause"))
        self._owed |= self._serving.intersection(death.models)
        self._crashed, self._is_loaded = self._crashed.union(death.models), False

    def _set_hopeless(self, why: str | None) -> None:
        if why != self.why_hopeless:
            self.why_hopeless = why
            self._parent.tell_fronts("hopeless", why)
