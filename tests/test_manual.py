"""Every example and every snippet of the manual runs, each in a process of its own."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run(script, folder):
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


# That example needs a model, and has tests of its own.
EXAMPLES = [p for p in sorted((ROOT / "examples").glob("*.py")) if p.stem != "compare_formats"]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_runs(example, tmp_path):
    assert run(example, tmp_path)


@pytest.mark.parametrize("page", [*filter(snippets, PAGES)], ids=lambda path: path.name)
def test_a_pages_snippets_run_in_order(page, tmp_path):
    script = tmp_path / "snippets.py"
    script.write_text("\n".join(snippets(page)), "utf-8")
    run(script, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_a_pages_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
