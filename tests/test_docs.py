"""The docs' code runs, and their links lead somewhere. Pages that need a framework are run beside its tests."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.contents import by_episode

ROOT = Path(__file__).parent.parent
SILENT = ["api", "collecting", "exchange", "importing", "lerobot"]
OUTPUTS = {"README.md": "(256, 4) (256,) (256,)\n"} | {f"docs/{page}.md": "" for page in SILENT}


@pytest.mark.parametrize("page", OUTPUTS)
def test_a_pages_code_runs_from_top_to_bottom(page, tmp_path):
    code = "".join(re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE))
    environment = os.environ | {"MINARI_DATASETS_PATH": str(tmp_path / "datasets")}
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.stderr, result.stdout) == ("", OUTPUTS[page])
    assert list(tmp_path.glob("runs/*/stepwell.data"))


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], page.name


def test_the_manuals_way_to_copy_episodes_keeps_them_apart(store):
    (code,) = re.findall(r"### Copying episodes\n\n```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    table = store.table("replay")
    for end in (table.end_episode, table.cut, table.end_episode, table.cut):
        table.extend({"x": range(len(table), len(table) + 3)})
        end()
    exec(code, {"store": store, "table": table})
    assert by_episode(store.tables["demonstrations"]) == by_episode(table) and len(table.episodes()) == 4
