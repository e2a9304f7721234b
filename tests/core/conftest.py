from unittest import mock

import pytest

import ferrum_numba as fn
from ferrum_numba.core import registry
from tests.core.doubling import plan_doubling


@pytest.fixture
def planner(monkeypatch):
    """Gives the CPU back end `double`, with an empty plan cache, and counts what it plans."""
    spy = mock.Mock(wraps=plan_doubling)
    (cpu,) = (backend for backend in registry.backends() if backend.name == "cpu")
    monkeypatch.setitem(cpu.planners, "double", spy)
    fn.plan_cache.clear()
    return spy
