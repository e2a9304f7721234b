"""The examples in the manual and in docstrings run, and print what they show."""

import doctest
import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import ferrum_numba as fn

ROOT = Path(__file__).parents[1]
# A `pycon` block is checked as a session and a `python` block is run; a page shares its names.
# One that follows "<!-- needs a real GPU -->" is beyond the interpreter.
BLOCK = re.compile(r"^(<!-- needs a real GPU -->\n)?```(pycon|python)\n(.*?)^```", re.M | re.S)
FRAGMENTS = ("docs/testing.md", "docs/tuning.md")  # their examples do not stand alone
PAGES = [
    page
    for path in sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
    if (page := path.relative_to(ROOT).as_posix()) not in FRAGMENTS
    and BLOCK.search(path.read_text(encoding="utf-8"))
]
MODULES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in ROOT.glob("ferrum_numba/**/*.py")
    if ">>>" in path.read_text()
)


def check(session):
    report = []
    results = doctest.DocTestRunner().run(session, out=report.append, clear_globs=False)
    assert not results.failed, "".join(report)


@pytest.mark.parametrize("page", PAGES)
def test_manual(page, gpu):
    text, names = (ROOT / page).read_text(encoding="utf-8"), {"__name__": "__main__"}
    if "import dask" in text:
        pytest.importorskip("dask")
    blocks = BLOCK.findall(text)
    for needs_a_card, language, code in blocks:
        if needs_a_card and gpu.driver.image_format == "ptx":
            continue
        if language == "python":
            exec(compile(code, page, "exec"), names)
        else:
            session = doctest.DocTestParser().get_doctest(code, names, page, page, 0)
            check(session)
            names = session.globs


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name):
    found = doctest.DocTestFinder().find(
        importlib.import_module(name), extraglobs={"np": np, "fn": fn}
    )
    assert any(session.examples for session in found)
    for session in found:
        check(session)
