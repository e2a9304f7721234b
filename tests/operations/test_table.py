"""The table is complete."""

import re
from pathlib import Path
from types import ModuleType

import pytest

import ferrum_numba as fn
from tests.operations.records import Elsewhere
from tests.operations.table import RECORDS


def public_names(namespace, prefix=""):
    for name in namespace.__all__:
        member = getattr(namespace, name)
        if isinstance(member, ModuleType):
            yield from public_names(member, f"{prefix}{name}.")
        else:
            yield prefix + name


def test_every_public_name_has_a_record():
    assert {record.name.partition(":")[0] for record in RECORDS} == set(public_names(fn))


@pytest.mark.parametrize("record", [r for r in RECORDS if isinstance(r, Elsewhere)], ids=repr)
def test_the_named_tests_use_it(record):
    source = (Path(__file__).parents[1] / record.tests).read_text()
    assert re.search(rf"\b{record.name.split('.')[-1]}\b", source)
