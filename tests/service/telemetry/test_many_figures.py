"""Figures of many models: how they are written, how they cross between processes, and that the loop turns meanwhile."""

import asyncio

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from jitney.server.family.reports import Heard, Reporter
from jitney.telemetry import metrics
from jitney.telemetry.figures import Figures, VersionFigures
from jitney_runtime.core import turns
from jitney_runtime.core.engine import Snapshot
from jitney_runtime.core.stats import ModelStats, RequestCounts, RunTime, ShadowCounts


def used(name):
    stats, requests, shadow = ModelStats(), RequestCounts(), ShadowCounts()
    stats.record(RunTime(2, 3, 1, 1e-7, 0.25, 0.5))
    requests.by_outcome["success"] = 12_345_678
    requests.success_seconds.observe(0.002, 12_345_678)
    shadow.by_outcome["agreed"] = 1
    return VersionFigures((name, "7"), "ready", {"success": 1}, requests, shadow, Snapshot(stats, queued_rows=4))


def rendering(names):
    figures = Figures([used(name) for name in names], RequestCounts(), [], {})
    return metrics.render(figures, ["success", "invalid"], True)


def test_the_text_is_what_the_client_library_would_write():
    names = ["m", "modèle {1}", 'a "b" \\ c']
    text = asyncio.run(rendering(names))
    families = list(text_string_to_metric_families(text.decode()))
    assert generate_latest(metrics._Collected(families)) == text
    rows = next(family.samples for family in families if family.name == "jitney_queue_rows")
    assert [(each.labels, each.value) for each in rows] == [({"model": name, "version": "7"}, 4) for name in names]


@pytest.mark.parametrize(
    "work",
    [
        lambda: rendering(map(str, range(30))),
        lambda: Reporter().report(0, lambda: [((str(number), "1"), 0, 0) for number in range(30)]),
    ],
)
def test_the_loop_turns_between_models(monkeypatch, work):
    monkeypatch.setattr(turns, "TURN_SECONDS", 0)

    async def count_turns():
        task, count = asyncio.create_task(work()), 0
        while not task.done():
            count += 1
            await asyncio.sleep(0)
        task.result()
        return count

    assert asyncio.run(count_turns()) >= 30


def test_only_what_changed_is_reported_and_a_late_report_loses_nothing():
    reporter, heard, counts = Reporter(), Heard(), {"a": 0, "b": 0, "c": 0}

    def ask():
        return asyncio.run(reporter.report(heard.number, lambda: [(key, each, each) for key, each in counts.items()]))

    heard.take(ask())
    assert ask()[1:3] == (None, {})
    counts["a"] = 1
    del counts["c"]
    late = ask()
    counts["d"] = 5
    report = ask()
    assert list(report.changed) == ["a", "d"]
    heard.take(report)
    heard.take(late)
    assert heard.figures == counts
