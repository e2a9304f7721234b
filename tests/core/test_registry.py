"""Back ends, devices and the plan cache."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.core import registry
from ferrum_numba.core.plan_cache import PlanCache
from tests.core.doubling import double, plan_doubling


def only_short(task):
    if task.result.size > 4:
        raise fn.Unsupported("it takes at most 4 elements")
    return plan_doubling(task)


ADDED = fn.Backend("added", "cpu", {"double": f"{__name__}:only_short"})


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A distribution that offers `ADDED` through the entry point."""
    metadata = tmp_path / "added-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: added\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[ferrum_numba.backends]\nadded = {__name__}:ADDED")
    monkeypatch.syspath_prepend(tmp_path)
    registry._installed.cache_clear()
    yield
    registry._installed.cache_clear()


def test_an_installed_back_end_goes_first_and_may_decline(planner, installed):
    assert [fn.explain(double, np.ones(n)).backend for n in (4, 5)] == ["added", "cpu"]
    np.testing.assert_array_equal(double([1, 2]), [2, 4])


def test_every_reason_is_given_when_all_decline(planner, installed):
    planner.side_effect = fn.Unsupported("not today")
    with pytest.raises(fn.Unsupported, match="added: it takes at most 4 elements; cpu: not today"):
        double(np.ones(5))


def test_a_device_is_one_object(gpu):
    assert fn.devices()[0] is gpu is fn.cuda.Device() is pickle.loads(pickle.dumps(gpu))
    cpu = fn.devices()[-1]
    assert pickle.loads(pickle.dumps(cpu)) is cpu
    assert (str(gpu), str(cpu)) == ("cuda:0", "cpu")


def test_the_default_device(gpu, monkeypatch):
    monkeypatch.delenv("FERRUM_DEVICE", raising=False)
    assert fn.default_device() is fn.empty(1).device is gpu
    monkeypatch.setenv("FERRUM_DEVICE", "cpu")
    assert fn.asarray([1]).device.type == "cpu"


@pytest.mark.parametrize(
    ("name", "error", "match"),
    [
        ("gpu", ValueError, "unknown device 'gpu'; use 'cpu', 'cuda' or 'cuda:N'"),
        ("cuda:-1", ValueError, "got 'cuda:-1'"),
        ("cuda:99", fn.DeviceError, "no device 'cuda:99'; this machine has 'cuda:0'"),
        (0, TypeError, "device must be a Device"),
    ],
)
def test_bad_device(name, error, match):
    with pytest.raises(error, match=match):
        fn.empty(1, device=name)


def entry(table_bytes=0):
    return SimpleNamespace(table_bytes=table_bytes, recently_used=False)


def test_a_thousand_shapes_leave_a_bounded_cache(planner):
    for n in range(1000):
        double(np.empty((0, n)))
    assert fn.plan_cache.info().plans == fn.plan_cache.max_plans < 1000
    double(1.0)
    assert fn.plan_cache.info().table_bytes == 100
    fn.plan_cache.clear()
    assert fn.plan_cache.info()[:2] == (0, 0)


def test_a_plan_in_use_outlives_a_stream_of_others():
    cache, favourite = PlanCache(max_plans=4), entry()
    cache.add("favourite", favourite)
    for key in range(20):
        favourite.recently_used = True
        cache.add(key, entry())
    assert cache.get("favourite") is favourite
    assert [key for key in range(20) if cache.get(key)] == [17, 18, 19]


def test_tables_are_bounded_but_one_large_plan_still_fits():
    cache = PlanCache(max_table_bytes=100)
    for key, nbytes, held in [(0, 40, 40), (1, 40, 80), (2, 40, 80), (3, 500, 500), (4, 1, 1)]:
        cache.add(key, entry(nbytes))
        assert cache.info().table_bytes == held
