"""The driver's C functions that the library's native launcher calls, so that it is tested too."""

import ctypes
import struct
import threading

from ferrum_numba.backends.cuda.launcher import Entries
from tests.interpreter.batch import Grid
from tests.interpreter.tensor_maps import replace_address

_CONFIG, _ATTRIBUTE = struct.Struct("7I2QI"), struct.Struct("I4xI60x")
_COOPERATIVE, _CLUSTER_DIMENSION, _PROGRAMMATIC_SERIALIZATION = 2, 4, 6
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0
_FAILED = 999


def _words(address, count):
    return (ctypes.c_uint64 * count).from_address(address)


def _grid_and_stream(config):
    *sides, shared_bytes, stream, start, count = _CONFIG.unpack(
        ctypes.string_at(config, _CONFIG.size)
    )
    assert sides[1:3] == sides[4:] == [1, 1]
    attributes = dict(_ATTRIBUTE.iter_unpack(ctypes.string_at(start, count * _ATTRIBUTE.size)))
    cluster = attributes.get(_CLUSTER_DIMENSION, 1)
    follows = bool(attributes.get(_PROGRAMMATIC_SERIALIZATION))
    grid = Grid(sides[0], sides[3], shared_bytes, cluster, follows)
    return grid._replace(together=bool(attributes.get(_COOPERATIVE))), stream


def _arguments(parameters, pointers, extra):
    if extra:
        first, buffer, second, size, end = _words(extra, 5)
        assert (pointers, first, second, end) == (0, _BUFFER_POINTER, _BUFFER_SIZE, _END)
        return ctypes.string_at(buffer, _words(size, 1)[0])
    packed = b""
    for parameter, pointer in zip(parameters, _words(pointers, len(parameters)), strict=True):
        packed = packed.ljust(parameter.address, b"\0") + ctypes.string_at(pointer, parameter.size)
    return packed


class CEntries:
    """`fail` raises what went wrong in one of them, since an exception cannot cross C."""

    def __init__(self, driver):
        self._driver, self._thread = driver, threading.local()
        self._callbacks = [
            self._exposed(self._current_context, 1),
            self._exposed(self._is_capturing, 2),
            self._exposed(replace_address, 2),
            self._exposed(self._launch, 4),
        ]
        self.addresses = Entries(*(ctypes.cast(f, ctypes.c_void_p).value for f in self._callbacks))

    def _exposed(self, function, count):
        def guarded(*arguments):
            try:
                function(*arguments)
            except BaseException as error:
                self._thread.error = error
                return _FAILED
            return 0

        return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * count)(guarded)

    def fail(self, status):
        assert status == _FAILED
        raise vars(self._thread).pop("error")

    def _current_context(self, result):
        _words(result, 1)[0] = self._driver.current_context()

    def _is_capturing(self, stream, result):
        ctypes.c_int.from_address(result).value = self._driver.is_capturing(stream)

    def _launch(self, config, function, pointers, extra):
        arguments = _arguments(self._driver.parameters_of(function), pointers, extra)
        self._driver.launch_grid(function, *_grid_and_stream(config), arguments)
