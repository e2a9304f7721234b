"""An absurd size is refused at once, before anything is allocated, planned or designed for it."""

import pytest

from tests.processes import output_of


def complaints_of(check):
    """In a process that cannot take the machine's memory. The driver needs more addresses than
    that leaves, so the interpreter stands in for it even beside a real GPU."""
    pytest.importorskip("resource")
    script = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        from tests.interpreter import install
        install()
        from tests.operations.absurd import *
        {check}
    """
    return output_of(script, OPENBLAS_NUM_THREADS=1, NUMBA_NUM_THREADS=1).splitlines()


def test_refused():
    assert complaints_of("check_refused(REFUSED)") == []


@pytest.mark.exhaustive
def test_refused_after_a_small_step():
    assert complaints_of("check_refused(REFUSED_LATER)") == []


@pytest.mark.exhaustive
def test_a_huge_number_that_asks_for_little_work_is_answered():
    assert complaints_of("check_answered()") == []
