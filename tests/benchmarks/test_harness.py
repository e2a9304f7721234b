"""The harness reports what happened. No test here asserts a speed."""

import json
from dataclasses import replace

import numpy as np
import pytest
import scipy.fft

from benchmarks import arrays, catalogue, verdicts
from benchmarks.domains import fft_gpu
from benchmarks.measure import WrongResult, measure
from benchmarks.rows import Group, Input, Row, plain
from benchmarks.run import run

GROUP = Group("toy", "Toy", mean_must=1.5, least_must=0.8)


def toy(ours=np.fft.fft, **peers):
    forms = {name: plain("numpy", function) for name, function in peers.items()}
    inputs = (Input((1000, 8), "complex64"),)
    return Row(
        GROUP, "case", "cpu", inputs, plain("numpy", ours), scipy.fft.fft, forms,
        clock="wall", streams_memory=False, explainable=False,
    )  # fmt: skip


def spoiled(line, value=0):
    def transform(x):
        result = np.fft.fft(x)
        result[line] = value
        return result

    return transform


def test_the_ratio_is_to_the_fastest_of_the_chosen_peers():
    record = measure(toy(a=scipy.fft.fft, b=np.fft.fft, c=np.fft.fft), {"a", "b"}, rounds=2)
    times = {name: timing["seconds"] for name, timing in record["peers"].items()}
    assert set(times) == {"a", "b"}
    assert record["peer"] == min(times, key=times.get)
    assert record["ratio"] == min(times.values()) / record["seconds"]


@pytest.mark.parametrize("ours", [spoiled(0), spoiled(-1), spoiled(-1, np.nan), spoiled(1)])
def test_a_wrong_result_is_not_timed(ours):
    with pytest.raises(WrongResult):
        measure(toy(ours, a=scipy.fft.fft), {"a"}, rounds=1)


def test_a_wrong_or_broken_peer_is_left_out():
    record = measure(toy(wrong=np.fft.ifft, broken=lambda x: 1 / 0), {"wrong", "broken"}, rounds=1)
    assert set(record["failed_peers"]) == {"wrong", "broken"}
    assert "ratio" not in record


def test_a_run_goes_on_after_a_failure(tmp_path, capsys):
    rows = [replace(toy(spoiled(0)), case="bad"), toy()]
    run(rows, set(), 1, tmp_path / "run.json", cold=False)
    bad, good = json.loads((tmp_path / "run.json").read_text())["rows"]
    assert bad["failure"].startswith("WrongResult")
    assert good["seconds"] > 0
    assert "toy: 1 FAILED" in capsys.readouterr().out


def test_the_summary_states_losses():
    records = [{"case": "x", "ratio": 0.5, "must": 0.6}, {"case": "y", "ratio": 8.0, "must": 2}]
    assert verdicts.summary(GROUP, records) == (
        "geometric mean of 2 ratios 2.00, target 1.5 met; least 0.50 (x), target 0.8 MISSED; "
        "1 behind the peer; targets missed: x"
    )


def test_selection():
    names = [row.name for row in catalogue.everything()]
    assert len(set(names)) == len(names)
    assert {row.group for row in catalogue.select(["gpu/fft"], ["cuda"])} == {fft_gpu.TARGETS}
    assert len(catalogue.select(["gpu/fft-sweep", "*sweep/1*"], ["cuda"])) == 200
    with pytest.raises(LookupError, match="no row for cpu matches 'gpu'"):
        catalogue.select(["gpu"], ["cpu"])


@pytest.mark.parametrize("peer", ["torch", "jax"])
def test_gpu_peers_compute_the_reference(peer):
    """One item of each small row, through the peer's CPU build."""
    library = pytest.importorskip(peer)
    kinds = {
        row.case.partition("-")[0]: row
        for row in reversed(catalogue.select(["gpu/fft", "gpu/fft-neighbours"], ["cuda"]))
        if peer in row.peers
        and row.peers[peer].arrays == peer
        and np.prod(row.inputs[0].shape[1:]) <= 1 << 14
    }
    assert {"fft", "irfft", "fftn", "spectral_filter"} <= kinds.keys()
    for row in kinds.values():
        x, *others = row.inputs
        small = replace(row, inputs=(x._replace(shape=(2, *x.shape[1:])), *others), ours=toy().ours)
        inputs = arrays.make_inputs(small)
        convert = library.from_numpy if peer == "torch" else library.numpy.asarray
        result = np.asarray(row.peers[peer].bind(*map(convert, inputs))())
        assert arrays.relative_error(result, row.reference(*inputs)) < 1e-5, row.name


def test_the_report_takes_each_row_from_the_latest_run(tmp_path):
    pytest.importorskip("matplotlib")
    from benchmarks import report

    def write(date, *rows):
        records = [
            {"group": group, "case": case, "device": "cuda", "seconds": 1e-4, "must": 0.97}
            | {"ratio": ratio, "peer": "torch", "peers": {"torch": {"seconds": ratio * 1e-4}}}
            for group, case, ratio in rows
        ]
        header = {"date": date, "commit": None, "hardware": {"cuda": "Card"}, "versions": {}}
        (tmp_path / f"{len(rows)}.json").write_text(json.dumps(header | {"rows": records}))

    write(
        "2001-01-01", ("gpu/fft", "fft-16", 3), ("gpu/fft", "fft-32", 2), ("gpu/fft-sweep", "17", 4)
    )
    write("2002-01-01", ("gpu/fft", "fft-16", 0.5))
    page = tmp_path / "page.md"
    page.write_text("before\n<!-- benchmarks: gpu/fft -->\nstale\n<!-- end -->\nafter\n")
    report.main(["--results", str(tmp_path), "--page", str(page)])
    text = page.read_text()
    assert "| fft-16 | 100 us | torch | 50.0 us | 0.50 | 0.97 MISSED |\n| fft-32 |" in text
    assert "stale" not in text
    assert (text[:7], text[-6:]) == ("before\n", "after\n")
    assert "0.50 torch" in (tmp_path / "images/fft-ratios.svg").read_text()
    assert (tmp_path / "images/fft-sweep.svg").exists()

    page.write_text("<!-- overall: gpu/fft -->\n<!-- end -->\n")
    report.main(["--results", str(tmp_path), "--page", str(page)])
    assert "2 rows that have a target is **1.00**, and 1 are behind" in page.read_text()
