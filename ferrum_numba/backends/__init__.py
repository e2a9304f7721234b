"""The built-in back ends. Importing this registers them and starts nothing."""

from ferrum_numba.backends.cpu.device import CPU
from ferrum_numba.backends.cuda import device, diagnosis
from ferrum_numba.core.registry import Backend, register

register(Backend("cuda", "cuda", devices=device.all_devices, trouble=diagnosis.trouble))
register(Backend("cpu", "cpu", devices=lambda: [CPU]))
