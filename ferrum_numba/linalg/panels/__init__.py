"""GPU kernels that factor a panel in registers, where a column costs one short wait."""

from ferrum_numba.linalg.panels.problem import in_registers
from ferrum_numba.linalg.panels.shapes import (
    CholeskyPanel,
    LuPanel,
    PanelShape,
    QrPanel,
    SquareShape,
)

__all__ = ["CholeskyPanel", "LuPanel", "PanelShape", "QrPanel", "SquareShape", "in_registers"]
