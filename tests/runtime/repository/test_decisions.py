import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitney_runtime import LoadError
from jitney_runtime.config.model_yaml import ModelConfig, read_config
from jitney_runtime.repository.lifecycle import Loaded, There, next_action
from jitney_runtime.repository.listings import wanted_versions


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("", ["10"]),
        ("versions: ALL", ["10", "3", "2"]),
        ("versions: {latest: 2}", ["10", "3"]),
        ("versions: [2, 3]", ["3", "2"]),
        ("versions: 2", ["2"]),
        ("canary: {version: 10, share: 0.1}", ["3", "10"]),
        ("shadow: {version: 2}", ["10", "2"]),
    ],
)
def test_policies_choose_versions_in_numeric_order(tmp_path, text, wanted):
    (tmp_path / "model.yaml").write_text(text)
    assert wanted_versions(read_config(tmp_path / "model.yaml"), ["2", "10", "3"]) == wanted


def test_a_canary_needs_a_stable_version():
    with pytest.raises(LoadError, match="another must be the stable one"):
        wanted_versions(ModelConfig(canary={"version": 1, "share": 0.5}), ["1"])


# Each version's files, of which an odd one is corrupt.
folders = st.dictionaries(st.sampled_from(["1", "2", "3", "10"]), st.integers(0, 3), min_size=1)


@given(st.lists(st.tuples(folders, st.integers(1, 3)), max_size=8))
def test_actions_end_and_never_leave_a_serving_model_with_nothing(history):
    loaded = {}
    for files, count in history:
        wanted = {version: files[version] for version in sorted(files, key=int)[-count:]}
        served = any(each.serving is not None for each in loaded.values())
        for _ in range(9):
            if (action := next_action(There(wanted, None, files), loaded)) is None:
                break
            if action.verb == "load":
                mark, before = wanted[action.version], loaded.get(action.version, Loaded())
                loaded[action.version] = Loaded(before.serving if mark % 2 else mark, mark)
            else:
                del loaded[action.version]
            assert not served or any(each.serving is not None for each in loaded.values())
        assert action is None
        if not any(mark % 2 for mark in wanted.values()):
            assert {version: each.serving for version, each in loaded.items()} == wanted
