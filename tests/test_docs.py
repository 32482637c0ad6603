"""The code in the README and the API page runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(("page", "output"), [("README.md", "(256, 4) (256,) (256,)\n"), ("docs/api.md", "")])
def test_a_pages_code_runs_from_top_to_bottom(page, output, tmp_path):
    code = "".join(re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE))
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stderr, result.stdout) == ("", output)
    assert list(tmp_path.glob("runs/*/stepwell.data"))
