"""The chart's values: their defaults, what its schema accepts, and where each one lands."""

import subprocess

import pytest
import yaml

from .helpers import HERE, Including, assert_kept, read_yaml

CHART = HERE.parents[1] / "helm" / "jitney"


def render(values):
    command = ["helm", "template", "jitney", CHART, "--values=-"]
    result = subprocess.run(command, input=yaml.safe_dump(values), capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return [each for each in yaml.safe_load_all(result.stdout) if each]


def in_any_order(value):
    if isinstance(value, dict):
        return {key: in_any_order(each) for key, each in value.items()}
    if isinstance(value, list):
        return Including(in_any_order(each) for each in value)
    return value


def of_kind(objects, kind):
    return next(each for each in objects if each["kind"] == kind)


def test_defaults():
    assert_kept(yaml.safe_load((CHART / "values.yaml").read_text()), read_yaml("helm/defaults.yaml"))


@pytest.mark.deploy
def test_a_copy_of_the_released_defaults_renders():
    assert of_kind(render(read_yaml("helm/defaults.yaml")), "Deployment")["spec"]["replicas"] == 1


@pytest.mark.deploy
def test_every_value_lands():
    objects = render(read_yaml("helm/every-value.yaml"))
    released = read_yaml("helm/rendered.yaml")
    for kind, fields in released.items():
        assert_kept(objects, Including([{"kind": kind} | in_any_order(fields)]))
    deployment = of_kind(objects, "Deployment")["spec"]
    assert deployment["selector"] == released["Deployment"]["spec"]["selector"]
    pod = deployment["template"]["spec"]
    assert pod["terminationGracePeriodSeconds"] >= 7.5 + 60
    probe = pod["containers"][0]["startupProbe"]
    assert probe["periodSeconds"] * probe["failureThreshold"] >= 1201


@pytest.mark.deploy
@pytest.mark.parametrize(
    ("values", "kind", "spec"),
    [
        ({"replicaCount": 0}, "Deployment", {"replicas": 0}),
        ({"service": {"type": "NodePort"}}, "Service", {"type": "NodePort"}),
        ({"rollingUpdate": {"maxSurge": "50%"}}, "Deployment", {"strategy": {"rollingUpdate": {"maxSurge": "50%"}}}),
        (
            {"image": {"pullPolicy": "Never"}},
            "Deployment",
            {"template": {"spec": {"containers": Including([{"imagePullPolicy": "Never"}])}}},
        ),
        (
            {"autoscaling": {"mode": "hpa", "minReplicas": 2, "maxReplicas": 5}},
            "HorizontalPodAutoscaler",
            {
                "minReplicas": 2,
                "maxReplicas": 5,
                "metrics": Including([{"pods": {"metric": {"name": "jitney_waiting_requests"}}}]),
            },
        ),
    ],
)
def test_the_other_choices(values, kind, spec):
    assert_kept(of_kind(render(values), kind)["spec"], spec)
