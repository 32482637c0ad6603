import re

from scenarios.running import run


def test_the_demo_reports_a_verified_store_without_torch_or_matplotlib(tmp_path, monkeypatch):
    for name in ("torch", "matplotlib"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('the demo has only the atari extra')")
    (scratch := tmp_path / "scratch").mkdir()
    for name, value in {"PYTHONPATH": tmp_path, "TMPDIR": scratch, "COLUMNS": 120}.items():
        monkeypatch.setenv(name, str(value))
    output = run("demo.py", "--steps", 1_500, "--batches", 10)

    def figures(label):
        line = re.search(rf"{label}(.*)", output)[1]
        return [float(number.replace(",", "")) for number in re.findall(r"\d[\d,.]*", line)]

    assert figures("Steps after reopening")[0] == 1_500
    assert figures("Raw size")[0] > 50 * figures("Stored size")[0] > 0
    assert figures("Verified") == [2_048]
    assert 1 <= figures("Descriptors")[1] <= 4
    assert figures("Sampling")[0] > 0
    assert not list(scratch.iterdir())
