"""The table is complete."""

import inspect
import re
from pathlib import Path
from types import ModuleType

import pytest

import ferrum_numba as fn
from tests.operations.records import Elsewhere, resolve
from tests.operations.table import RECORDS


def public_names(namespace, prefix=""):
    for name in namespace.__all__:
        member = getattr(namespace, name)
        if isinstance(member, ModuleType):
            yield from public_names(member, f"{prefix}{name}.")
        else:
            yield prefix + name


def test_every_public_name_has_a_record():
    assert len({record.name for record in RECORDS}) == len(RECORDS)
    assert {record.name.partition(":")[0] for record in RECORDS} == set(public_names(fn))


POINTERS = [record for record in RECORDS if isinstance(record, Elsewhere)]


def handles_arrays(member):
    """Annotations tell, since the package spells an array of any kind `Any`."""
    if not inspect.isfunction(member):
        return False
    signature = inspect.signature(member)
    spelled = [each.annotation for each in signature.parameters.values()][:1]
    arrays = r"(Sequence\[|tuple\[|list\[)?(Any|Tensor|Array\w*|np\.ndarray)\b"
    return any(re.match(arrays, str(each)) for each in (*spelled, signature.return_annotation))


def test_every_function_of_arrays_has_an_operation():
    on_the_host = [record for record in POINTERS if not record.name.startswith("cuda.")]
    assert [record for record in on_the_host if handles_arrays(resolve(record.name))] == []
    assert all(map(handles_arrays, [fn.take, fn.concat, fn.zeros, fn.shape, fn.fft.fftfreq]))


@pytest.mark.parametrize("record", POINTERS, ids=repr)
def test_the_named_tests_use_it(record):
    source = (Path(__file__).parents[1] / record.tests).read_text()
    assert re.search(rf"\b{record.name.split('.')[-1]}\b", source)
