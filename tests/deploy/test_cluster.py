"""The chart on a real API server, in a namespace that enforces the restricted profile."""

import shlex

import pytest
import yaml

from tests.deploy.chart import CHART, manifest, render, stored_values
from tests.deploy.cluster import control_plane
from tests.support.docs import blocks
from tests.support.outside import data
from tests.support.servers import wait_for
from tests.support.tutorial import commands_of, make_folder, run_script

pytestmark = pytest.mark.deploy

EVERYTHING = stored_values("everything")
WITHOUT_OPERATORS = EVERYTHING | {
    "autoscaling": {"mode": "hpa", "targetWaitingRequests": 2.5},
    "monitoring": {"dashboard": True},
    "servingRuntime": {"enabled": False},
}
FORMS = {"default": {}, "gpu": stored_values("gpu"), "everything built in": WITHOUT_OPERATORS}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def operators(cluster):
    """The resource definitions of the Prometheus Operator, KEDA and KServe."""
    cluster.run("kubectl", "create", "--filename", data("crds"))
    cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")


def helm(cluster, verb, release, values):
    cluster.run("helm", verb, release, CHART, "--values=-", input=yaml.safe_dump(values))


def pods_of(cluster, release):
    return cluster.get("pods", f"--selector=app.kubernetes.io/instance={release}")["items"]


@pytest.mark.parametrize("form", FORMS)
def test_a_form_is_strictly_valid_and_its_pods_are_admitted(cluster, form):
    release = form.replace(" ", "-")
    assert cluster.objections(manifest(FORMS[form], release)) == ""
    helm(cluster, "install", release, FORMS[form])
    (pod,) = wait_for(lambda: pods_of(cluster, release))
    selector = cluster.get("service", f"{release}-jitney")["spec"]["selector"]
    assert selector.items() <= pod["metadata"]["labels"].items()


def test_everything_on_is_strictly_valid_and_installs(cluster, operators):
    assert cluster.objections(manifest(EVERYTHING, "all")) == ""
    helm(cluster, "install", "all", EVERYTHING)
    kinds = "scaledobjects,servicemonitors,prometheusrules,servingruntimes"
    assert len(cluster.get(kinds, "--selector=app.kubernetes.io/instance=all")["items"]) == 4


def test_the_manuals_values_are_strictly_valid(cluster, operators):
    examples = [block for block in blocks("docs/kubernetes.md", "yaml") if block.startswith("# values.yaml")]
    assert examples
    for example in examples:
        assert cluster.objections(manifest(yaml.safe_load(example))) == "", example


def test_the_tutorials_release_installs_and_has_what_its_next_commands_name(cluster, tmp_path):
    folder = make_folder(tmp_path)
    _, write_values, install, status, forward = commands_of("Deploy it")
    run_script(write_values, folder)
    cluster.run(*shlex.split(install), cwd=folder)
    wait_for(lambda: len(pods_of(cluster, "minilm")) == 2)
    assert cluster.get(shlex.split(status)[-1])["kind"] == "Deployment"
    *_, service, port = shlex.split(forward)
    assert int(port) in [each["port"] for each in cluster.get(service)["spec"]["ports"]]


@pytest.mark.parametrize("release", ["jitney", "v1.2", "r" * 53])
def test_release_names_make_valid_object_names(cluster, release):
    assert cluster.objections(manifest(WITHOUT_OPERATORS, release)) == ""


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("periodSeconds", "periodSecond", "unknown field"),
        ("allowPrivilegeEscalation: false", "allowPrivilegeEscalation: true", "restricted"),
    ],
)
def test_the_validation_notices_a_fault(cluster, right, wrong, words):
    assert words in cluster.objections(manifest({}).replace(right, wrong))


def test_a_release_upgrades_rolls_back_and_uninstalls(cluster):
    def objects():
        kinds = "deployment,service,pdb,hpa,ingress,networkpolicy,configmap"
        found = cluster.get(kinds, "--selector=app.kubernetes.io/instance=cycle")["items"]
        return {each["kind"]: each.get("spec") for each in found}

    def images():
        return {pod["spec"]["containers"][0]["image"] for pod in pods_of(cluster, "cycle")}

    helm(cluster, "install", "cycle", {})
    first = objects()
    assert first.keys() == {"Deployment", "Service", "PodDisruptionBudget"}

    helm(cluster, "upgrade", "cycle", WITHOUT_OPERATORS)
    assert objects().keys() == render(WITHOUT_OPERATORS).keys() - {"Pod"}
    wait_for(lambda: "registry.example/ml/jitney:1.10" in images())

    cluster.run("helm", "rollback", "cycle", 1)
    assert objects() == first

    cluster.run("helm", "uninstall", "cycle")
    wait_for(lambda: not objects() and not images())
