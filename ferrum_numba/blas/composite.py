"""The tensor layer's composites, which the routines here and above are written as."""

from ferrum_numba.tensor.composite import Composite, Placeholder, composite, plan, plan_steps

__all__ = ["Composite", "Placeholder", "composite", "plan", "plan_steps"]
