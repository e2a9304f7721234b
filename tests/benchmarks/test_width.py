"""The benchmark of every function compares like with like. No test here asserts a speed."""

import json
from dataclasses import replace

import numpy as np
import pytest

import ferrum_numba as fn
from benchmarks import arrays
from benchmarks.domains import programs
from benchmarks.measure import measure
from benchmarks.width import __main__ as width
from benchmarks.width import ranking, tables, timing
from benchmarks.width.cases import VARIANTS


@pytest.fixture(scope="module")
def cases():
    return width._cases("cpu", 0)


def test_a_function_has_every_variant(cases):
    variants = {variant: cases[f"sum/{variant}/numpy"] for variant in VARIANTS}
    assert all(size % 2 for size in variants["odd"].sample.arrays[0].shape)
    assert variants["drawn"].sample.arrays != variants["large"].sample.arrays
    assert variants["axis"].sample.options == {"axis": -2}
    assert variants["float64"].dtype == "float64"


def test_a_plain_formula_is_no_peer(cases):
    assert not timing.peers_of(cases["fft.spectral_filter/large/numpy"])


def test_a_namesake_that_does_something_else_gives_no_ratio(cases, monkeypatch):
    case = cases["flip/tiny/numpy"]
    assert width.record_of(case, rounds=1)["peer"] == "numpy"
    monkeypatch.setattr(timing, "peers_of", lambda case: {"numpy": np.sort})
    record = width.record_of(case, rounds=1)
    assert "ratio" not in record
    assert "no peer agreed" in ranking.line(record)


@pytest.mark.parametrize("kind", ["scipy", pytest.param("njit", marks=pytest.mark.exhaustive)])
def test_the_other_interfaces_reach_our_transform(cases, kind):
    calls, _ = timing.first_calls(cases[f"fft.fft/tiny/{kind}"])
    assert list(calls) == ["ferrum", "numpy"]
    fn.plan_cache.clear()
    calls["ferrum"]()
    assert kind == "njit" or fn.plan_cache.info().plans == 1


def test_a_run_survives_a_failure_and_continues_its_file(cases, tmp_path, monkeypatch, capsys):
    name, output = "flipud/tiny/numpy", tmp_path / "rows.jsonl"
    monkeypatch.setitem(cases, name, replace(cases[name], dtype="no dtype"))
    monkeypatch.setattr(width, "_limited_to", lambda threads: np.errstate())
    options = ["--device", "cpu", "--seed", "0", "--kinds", "numpy", "--output", str(output)]
    assert width.main(["flipud", "fliplr", *options]) == 1
    assert width.main(["flip*", *options]) == 1
    names = [json.loads(line)["name"] for line in output.read_text().splitlines()[1:]]
    assert names == [name, "fliplr/tiny/numpy", "flip/tiny/numpy"]
    assert "FAILED" in capsys.readouterr().out


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "row", [r for r in programs.rows() if r.device == "cpu"], ids=lambda r: r.case
)
def test_the_programs_agree_on_every_library(row):
    torch = pytest.importorskip("torch")
    row = replace(row, inputs=tuple(x._replace(shape=(*x.shape[:-2], 24, 24)) for x in row.inputs))
    assert not measure(row, {"scipy"}, rounds=1)["failed_peers"]
    inputs, program = arrays.make_inputs(row), getattr(programs, row.case.partition("-")[0])
    theirs = programs._on_torch(program, *map(torch.from_numpy, inputs))()
    assert arrays.relative_error(theirs.numpy(), row.reference(*inputs)) < 1e-5


def test_the_summary_names_what_is_far_behind():
    ratios = {"fft.fft/large/torch": 4, "fft.dct/large/torch": 0.25, "sum:flat/tiny/cupy": 0.4}
    records = [
        {"name": name, "variant": name.split("/")[1], "ratio": ratio, "first_call_seconds": 1}
        for name, ratio in ratios.items()
    ]
    run = {"device": "cuda", "seed": 1, "hardware": {"cuda": "Card"}, "date": "", "commit": ""}
    text = tables.summary(run, [*records, {"name": "add/odd/torch", "failure": "why"}])
    assert "Of 4 rows, 0 have no peer that agrees, and 1 failed" in text
    assert "| `fn.fft` | 2 | 1.00 | 1 | 1 |" in text
    assert "| `tiny`, `cupy` | 1 | 0.40 | 1 | 1 |" in text
    assert "large input, with the least ratio of each: `fft.dct` 0.25." in text
