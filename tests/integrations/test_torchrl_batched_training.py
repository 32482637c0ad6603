import json
import subprocess
import sys
from pathlib import Path


def test_a_batched_collector_trains_and_resumes_as_on_torchrls_storage(tmp_path):
    script = Path(__file__).with_name("torchrl_batched_runs.py")
    job = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert job.returncode == 0 and "Traceback" not in job.stderr, job.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    for sampler, (got, wanted) in results["runs"].items():
        assert got == wanted, sampler
    assert len({digest for got, _ in results["runs"].values() for digest in got}) == 8
    assert results["resumed by name"] == [[row, env] for row in range(6) for env in range(2)]
