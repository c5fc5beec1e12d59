import pytest

from benchmarks.gpu import check
from benchmarks.gpu.check import Part, Row, parts, run


def script(tmp_path, monkeypatch, source, seconds=20):
    (tmp_path / "part.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    return run(Part("part", seconds, ["part"]))


def test_the_time_limits_add_up_to_under_eight_minutes():
    assert sum(part.seconds for part in parts("cuda")) < 8 * 60


def test_a_part_that_crashes_keeps_its_earlier_rows(tmp_path, monkeypatch):
    source = """print('{"name": "a", "ok": true, "result": "fine"}', flush=True); raise SystemExit("broke")"""
    assert script(tmp_path, monkeypatch, source) == [Row("a", True, "fine"), Row("part", False, "broke")]


def test_a_part_that_hangs_is_stopped(tmp_path, monkeypatch):
    assert script(tmp_path, monkeypatch, "import time; time.sleep(60)", 1) == [Row("part", False, "stopped after 1 s")]


@pytest.mark.parametrize(("status", "verdict"), [(0, "ok"), (1, "FAILED")])
def test_a_run_on_the_stand_in_says_so_and_reports_no_time(tmp_path, monkeypatch, capsys, status, verdict):
    (tmp_path / "part.py").write_text(f"print('3 tests in 75.21s (0:01:15)'); raise SystemExit({status})")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(check, "parts", lambda device: [Part("part", 20, ["part"])])
    monkeypatch.setattr("sys.argv", ["check", "--device", "standin"])
    with pytest.raises(SystemExit) as exited:
        check.main()
    assert exited.value.code == status
    assert " ".join(capsys.readouterr().out.split()).endswith(f"part {verdict} 3 tests {check.CAVEATS['standin']}")


def test_nothing_is_benchmarked_on_the_stand_in():
    assert {part.arguments[0] for part in parts("standin")} == {"tests.standin", "pytest"}
