import pytest

import ferrum_numba as fn


@pytest.fixture
def fresh_plans():
    fn.plan_cache.clear()
    yield
    fn.plan_cache.clear()
