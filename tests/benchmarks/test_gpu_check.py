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
