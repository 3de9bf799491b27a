"""The examples of the README and the docs. A block that starts with `# name.py` is a file for a later command."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, environment, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x, "(?:python|console)")], ids=lambda page: page.stem)
def test_examples_run_and_print_what_they_say(page, tmp_path, request):
    if "../shared" in page.read_text():
        (tmp_path / "shared").symlink_to(request.getfixturevalue("shared"))
    (folder := tmp_path / "work").mkdir()
    files = {found[1]: code for code in blocks(page, "python") if (found := re.match(r"# (\w+\.py)\n", code))}
    for name, code in files.items():
        (folder / name).write_text(code)
    printed = run_python("\n".join(code for code in blocks(page, "python") if code not in files.values()), cwd=folder)
    assert [text for text in blocks(page, "text") if text not in printed] == []
    settings = environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for command in re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.MULTILINE):
        done = subprocess.run(
            command, shell=True, cwd=folder, env=settings, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere_and_shell_scripts_parse(page):
    for path, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text()):
        assert (page.parent / path).exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (page.parent / path).read_text().lower()
    subprocess.run(["bash", "-n"], input="".join(blocks(page, "sh")), text=True, check=True)
