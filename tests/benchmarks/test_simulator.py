"""Each of the policy's rules must win somewhere in the simulator, and lose little anywhere."""

import pytest

from benchmarks.simulator import POLICIES, SCENARIOS, simulate

REQUESTS = 3000


@pytest.fixture(scope="module")
def ours():
    return [simulate(scenario, POLICIES["jitney"], REQUESTS) for scenario in SCENARIOS]


@pytest.mark.parametrize("rival", [name for name in POLICIES if name != "jitney"])
def test_a_rule_earns_its_place(ours, rival):
    theirs = [simulate(scenario, POLICIES[rival], REQUESTS) for scenario in SCENARIOS]
    latency_ratios = [other.mean / own.mean for own, other in zip(ours, theirs, strict=True)]
    assert max(latency_ratios) > 1.2
    assert min(latency_ratios) > 0.95
