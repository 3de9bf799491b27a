"""The manual is run, and must show what it prints and draws. With FASTTREE_UPDATE_DOCS=1 it is rewritten to do so.

A Python block that starts with `# name.py` is a file for a later command. A `text` block is the output of the block
above it. Numbers and pictures may differ as little as they do between CPUs and between versions of matplotlib.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, environment, run_python
from matplotlib.image import imread

import fasttree
from fasttree.estimators.parameters import defaults_of, describe

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
UPDATES = bool(os.environ.get("FASTTREE_UPDATE_DOCS"))
EXAMPLE = re.compile(
    r"^```python\n(?!# \w+\.py)((?:(?!```).*\n)*)```\n(?:\n```text\n((?:(?!```).*\n)*)```\n)?", re.MULTILINE
)
NUMBER = re.compile(r"(-?\d+\.?\d*)")


def title(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def agree(shown, printed):
    ours, theirs = (NUMBER.split(" ".join(text.split())) for text in (shown, printed))
    return ours[::2] == theirs[::2] and all(
        float(a) == pytest.approx(float(b), rel=0.01, abs=1.5 * 0.1 ** len(a.partition(".")[2]) if "." in a else 0)
        for a, b in zip(ours[1::2], theirs[1::2], strict=True)
    )


def blurred(path):
    rows = np.array_split(imread(path)[..., :3].mean(axis=2), 30)
    return np.array([[cell.mean() for cell in np.array_split(row, 30, axis=1)] for row in rows])


@pytest.mark.slow
@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x, "(?:python|console)")], ids=title)
def test_examples_print_and_draw_what_they_show(page, tmp_path):
    for code in blocks(page, "python"):
        if found := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / found[1]).write_text(code)
    text = page.read_text()
    examples = [*EXAMPLE.finditer(text)]
    printed = run_python("".join(f"{x[1]}print(end='\\f')\n" for x in examples), cwd=tmp_path).split("\f")
    for example, output in reversed([*zip(examples, printed, strict=False)]):
        assert UPDATES or example[2] is None or agree(example[2], output), output
        if example[2] is not None:
            text = text[: example.start(2)] + re.sub(r" +\n", "\n", output) + text[example.end(2) :]
    if UPDATES:
        page.write_text(text)
    for name in re.findall(r'savefig\("(.*?)"', text):
        if UPDATES:
            shutil.copy(tmp_path / name, ROOT / "docs/pictures")
        assert f"pictures/{name})" in text
        assert np.abs(blurred(tmp_path / name) - blurred(ROOT / "docs/pictures" / name)).mean() < 0.015
    settings = environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for command in re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.MULTILINE):
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=settings, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stderr[-3000:]


def parameter_list(found):
    """Of the classes before "beyond", less the parameters that those after it have alike."""
    kinds, listed = ([getattr(fasttree, name) for name in names.split()] for names in found[2].partition("beyond")[::2])
    known = {(name, repr(x), describe(kind, name)) for kind in listed for name, x in defaults_of(kind).items()}
    entries = {}
    for kind in kinds:
        for name, default in defaults_of(kind).items():
            entries.setdefault(name, {}).setdefault((repr(default), describe(kind, name)), []).append(kind.__name__)
    lines = []
    for name, forms in sorted(entries.items()):
        if all((name, *form) in known for form in forms):
            continue
        line = next(iter(forms))[1].partition(" It takes ")[0]
        for (default, words), owners in forms.items():
            subject = "It takes" if len(owners) == len(kinds) else f"In {' and '.join(owners)} it takes"
            values = words.partition(" It takes ")[2]
            is_fixed = values[:-1] in (default, default.removesuffix(".0"))
            line += f" {subject} only `{default}`." if is_fixed else f" {subject} {values} The default is `{default}`."
        lines.append(textwrap.fill(f"- {line}", 120, subsequent_indent="  ", break_on_hyphens=False))
    return "\n".join([found[1], *lines, found[3]])


def test_the_reference_has_the_parameter_texts_of_help():
    page = ROOT / "docs/reference.md"
    expected = re.sub(
        r"(<!-- parameters of (.*?) -->)\n.*?(<!-- end -->)", parameter_list, page.read_text(), flags=re.DOTALL
    )
    if UPDATES:
        page.write_text(expected)
    assert page.read_text() == expected


@pytest.mark.parametrize("page", PAGES, ids=title)
def test_links_lead_somewhere_and_shell_scripts_parse(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]
    subprocess.run(["bash", "-n"], input="".join(blocks(page, "sh")), text=True, check=True)
