"""The seeds of a sweep, of which the default suite runs the first few."""

import pytest


def seeds(quick, total):
    return [pytest.param(i, marks=[pytest.mark.exhaustive] * (i >= quick)) for i in range(total)]
