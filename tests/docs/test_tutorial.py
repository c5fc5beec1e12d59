"""The tutorial up to its deployment, which is in tests/deploy, and the README's first example. Both need the hub."""

import re
import shlex

import pytest

from tests.support.docs import check_output, run_curl, steps, text_of
from tests.support.servers import serving
from tests.support.tutorial import follow, make_folder, run_script, section


def without_figures(table):
    return [re.sub(r"\d[\d,.]*", "N", " ".join(line.split())) for line in table.splitlines()]


@pytest.mark.slow
def test_the_tutorials_commands_print_what_it_shows(tmp_path):
    folder = make_folder(tmp_path)
    follow("Get a model", folder)
    ((serve, announcement),) = steps(section("Serve it"))
    program, command, *arguments = shlex.split(serve)
    assert (program, command) == ("jitney", "serve")
    with serving(*arguments, cwd=folder) as server:
        check_output(announcement.replace("http://127.0.0.1:8000", server.url), server.stdout)
        address = f"localhost:{server.port}"
        follow("Call it", folder, address)
        for script, shown in steps(section("Measure it")):
            table = run_script(script.replace("localhost:8000", address), folder)
            assert set(without_figures(shown)) <= set(without_figures(table)), table
            assert set(re.findall(r"^ *\d+ clients?\b.* (\d+) *$", table, re.MULTILINE)) == {"0"}, "requests failed"
    follow("Score a file", folder)


@pytest.mark.slow
def test_the_readmes_text_gets_the_readmes_vector():
    (serve, _), (call, shown), *_ = steps(text_of("README.md"))
    make, target, variable = shlex.split(serve, comments=True)
    assert (make, target) == ("make", "serve")
    with serving(*variable.removeprefix("MODEL=").split()) as server:
        check_output(shown, run_curl(call, server.port).decode())


@pytest.mark.parametrize("printed", ['{"y":[0.51,2]}', '{"y":[-0.5,2]}', '{"y":[0.5,3]}', '{"z":[0.5,2]}', ""])
def test_another_output_than_the_one_shown_is_noticed(printed):
    check_output('{"y":[0.5,2]}\n', '{"y":[0.5000001,2]}')
    with pytest.raises(AssertionError):
        check_output('{"y":[0.5,2]}\n', printed)
