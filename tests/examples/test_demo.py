import re

from scenarios.running import run


def test_the_demo_reports_a_verified_store_without_torch_or_matplotlib(tmp_path, monkeypatch):
    for name in ("torch", "matplotlib"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('the demo has only the atari extra and vizdoom')")
    (scratch := tmp_path / "scratch").mkdir()
    for name, value in {"PYTHONPATH": tmp_path, "TMPDIR": scratch, "COLUMNS": 120}.items():
        monkeypatch.setenv(name, str(value))
    # Where PulseAudio's library is installed, ViZDoom loads it, and it would keep a folder in TMPDIR.
    monkeypatch.setenv("PULSE_RUNTIME_PATH", str(tmp_path / "pulse"))
    output = run("demo.py", "--steps", 1_500, "--doom-steps", 200, "--batches", 10)

    def figures(label):
        """The first number in each env's cell."""
        cells = re.search(rf"{label}.*?│(.*)│(.*)│", output).groups()
        return [float(re.search(r"\d[\d,.]*", cell)[0].replace(",", "")) for cell in cells]

    assert figures("Steps after reopening") == [1_500, 200]
    (raw_atari, raw_doom), (atari, doom) = figures("Raw size"), figures("Stored size")
    assert raw_atari > 50 * atari > 0 and raw_doom > 12 * doom > 0
    assert figures("Verified") == [2_048] * 2
    assert all(1 <= count <= 4 for count in figures("Descriptors"))
    assert all(figures("Sampling"))
    assert not list(scratch.iterdir())
