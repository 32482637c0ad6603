"""The code on the drop-ins' pages runs. It does so here, since a new process would spend its time on imports."""

import re
from pathlib import Path

import pytest


@pytest.mark.usefixtures("one_torch_thread")
@pytest.mark.parametrize("page", ["drop-ins", "cpprb", "dreamerv3", "sb3", "sheeprl", "tianshou", "torchrl"])
def test_a_pages_code_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    monkeypatch.chdir(tmp_path)
    assert "stepwell.integrations" in blocks[0]
    exec("".join(blocks), {})
