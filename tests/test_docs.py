"""The manual is run, and must show what it prints and draws. With FASTTREE_UPDATE_DOCS=1 it is rewritten to do so.

A Python block that starts with `# name.py` is a file for a later command. A `text` block is the output of the block
above it. Numbers and pictures may differ as little as they do between CPUs and between versions of matplotlib.
"""

import os
import re
import shutil
import subprocess
import sys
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


# The reference has a table for each purpose, with the parameters in this order.
PURPOSES = {
    "search": "effort time_limit keep_predictions intervals",
    "objective": "loss criterion variant eval_metric class_weight scale_pos_weight quantile_alpha huber_slope "
    "tweedie_variance_power aft_distribution aft_scale ties base_score leaf_value contamination",
    "growth": "n_estimators learning_rate max_depth max_leaf_nodes min_samples_split min_samples_leaf min_child_weight "
    "min_weight_fraction_leaf min_impurity min_impurity_decrease min_gain splitter extra_trees split_axis "
    "multi_strategy monotonic_cst interaction_cst",
    "sampling": "bootstrap max_samples max_features subsample subsample_freq sampling_method top_rate other_rate "
    "colsample_bytree colsample_bylevel colsample_bynode drop_rate skip_drop max_drop",
    "penalties": "reg_lambda reg_alpha gamma max_delta_step path_smooth",
    "pruning": "pruning ccp_alpha alpha confidence subtree_raising prune_ties one_standard_error",
    "validation": "early_stopping_rounds min_delta validation_fraction cv oob_score",
    "columns": "max_bins missing derived_features categorical_features cat_encoding cat_smooth cat_penalty cat_l2 "
    "min_data_per_group",
    "running": "n_jobs random_state verbose callbacks checkpoint warm_start voting keep_samples importance_type",
}
MOST_UNGROUPED = 13
SHORTER = {
    "an int of at least": "int ≥",
    "an int": "int",
    "a number in [0, inf)": "number ≥ 0",
    "a number in (0, inf)": "number > 0",
    "a number in (-inf, inf)": "number",
    "int from 1 to 2147483647": "int ≥ 1",
    "True or False": "bool",
    "a list of column names, indices or booleans": "list of columns",
    "a splitter or a list of (train, test) rows": "splitter or list of splits",
    "a dict from class to a weight of at least 0": "dict by class",
    "a list or a dict of": "list/dict of",
    " or ": ", ",
}


def parameter_row(name, forms):
    """`forms` gives the classes for each (default, text of `help`). Cells name the class only where classes differ."""
    cells = []
    for (default, text), owners in forms.items():
        meaning, _, takes = text.removeprefix(f"`{name}` ").partition(" It takes ")
        for long, short in SHORTER.items():
            takes = takes.replace(long, short)
        meaning, takes = re.sub(r"^(is|are) ", "", meaning), re.sub(r"\b(a|an|the) ", "", takes[:-1])
        owner = re.sub(r"^(ID3|C45).*|.*(Classifier|Regressor)", lambda x: x[1] or x[2].lower(), owners[0])
        cells += [(owner.replace("C45", "C4.5"), takes, f"`{default}`", meaning[0].upper() + meaning[1:])]
    owners, *columns = zip(*cells, strict=True)
    by_class = (
        own[0] if len({*own}) == 1 else "<br>".join(f"*{owner}:* {x}" for owner, x in zip(owners, own, strict=True))
        for own in columns
    )
    return owners[0], "| " + " | ".join(by_class) + " |"


def parameter_tables(found):
    """Of the classes before "beyond", less the parameters that those after it have alike."""
    kinds, listed = ([getattr(fasttree, name) for name in names.split()] for names in found[2].partition("beyond")[::2])
    known = {(name, repr(x), describe(kind, name)) for kind in listed for name, x in defaults_of(kind).items()}
    entries = {}
    for kind in kinds:
        for name, default in defaults_of(kind).items():
            entries.setdefault(name, {}).setdefault((repr(default), describe(kind, name)), []).append(kind.__name__)
    rows = {}
    for name, forms in entries.items():
        if not all((name, *form) in known for form in forms):
            owner, cells = parameter_row(name, forms)
            rows[name] = f"| `{name}`{f' ({owner})' * (sum(map(len, forms.values())) < len(kinds))} {cells}"
    purposes = PURPOSES if len(rows) > MOST_UNGROUPED else {"parameter": " ".join(PURPOSES.values())}
    tables = {title: [rows.pop(name) for name in names.split() if name in rows] for title, names in purposes.items()}
    assert not rows
    texts = (
        "\n".join([f"| {title} | takes | default | meaning |", "|---|---|---|---|", *own])
        for title, own in tables.items()
        if own
    )
    return "\n\n".join([found[1], *texts, found[3]])


def test_the_reference_has_the_parameter_texts_of_help():
    page = ROOT / "docs/reference.md"
    expected = re.sub(
        r"(<!-- parameters of (.*?) -->)\n.*?(<!-- end -->)", parameter_tables, page.read_text(), flags=re.DOTALL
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
