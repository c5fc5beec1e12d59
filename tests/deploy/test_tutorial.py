"""The tutorial's image, as `docker run` and as its pod would start it. Its `helm install` is in test_cluster.py."""

import shlex

import pytest
import yaml

from tests.deploy.chart import pod_of, render
from tests.deploy.pods import Pod, own_address
from tests.deploy.programs import fetch
from tests.support.tutorial import commands_of, follow, make_folder, run_script

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(2400)]


def test_the_tutorials_image_gives_the_tutorials_answers(builder, image, tmp_path):
    folder, address = make_folder(tmp_path), own_address()
    follow("Get a model", folder)
    build_base, write_dockerfile, build_own, start = commands_of("Put it in an image")
    push, write_values, *_ = commands_of("Deploy it")
    run_script(write_dockerfile + write_values, folder)

    # The first build is of the Dockerfile's default target, which `image` is.
    base, tag = tag_of(build_base, context=".."), tag_of(build_own, context=".")
    builder.tag(image, base)
    own = builder.build_folder(folder, tag)
    assert shlex.split(start)[-1] == shlex.split(push)[-1] == tag

    spec = pod_of(render(yaml.safe_load((folder / "values.yaml").read_text()) | {"settings": {"host": address}}))
    assert spec["containers"][0]["image"] == tag
    as_docker_runs_it = own.running(*own.config["Entrypoint"], *own.config["Cmd"], env={"JITNEY_HOST": address})
    for running in (as_docker_runs_it, Pod(spec, own, tmp_path / "volumes", address).running()):
        with running as container:
            container.wait_until(lambda: fetch(f"http://{address}:8000/v2/health/ready")[0] == 200)
            follow("Call it", folder, f"{address}:8000")
            container.main_process().terminate()
            assert container.wait(30) == 0


def tag_of(command, context):
    *start, tag, last = shlex.split(command)
    assert (start, last) == (["docker", "build", "--tag"], context)
    return tag
