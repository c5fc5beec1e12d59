"""Renders the chart with Helm."""

from pathlib import Path

import yaml

from tests.deploy.programs import attempt, run
from tests.support.outside import ROOT

CHART = ROOT / "helm" / "jitney"
NAMESPACE = "serving"


def stored_values(name):
    return yaml.safe_load((Path(__file__).parent / "values" / f"{name}.yaml").read_text())


def _template(release):
    return ["helm", "template", release, CHART, f"--namespace={NAMESPACE}", "--values=-"]


def manifest(values, release="jitney"):
    return run(*_template(release), input=yaml.safe_dump(values))


def refusal(values):
    """Helm's error, or nothing if it accepts the values."""
    result = attempt(*_template("jitney"), input=yaml.safe_dump(values))
    return result.stderr if result.returncode else ""


def render(values, release="jitney"):
    """The objects by their kind. The chart has at most one of each."""
    return {found["kind"]: found for found in yaml.safe_load_all(manifest(values, release)) if found}


def pod_of(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


def container_of(objects):
    return pod_of(objects)["containers"][0]
