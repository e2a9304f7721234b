import pytest
from llvmlite import ir

from ferrum_numba.jit.trace import emitting_with


@pytest.fixture
def emitting():
    """Lets staged values be made without compiling anything."""
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "scratch")
    with emitting_with(ir.IRBuilder(function.append_basic_block())):
        yield
