"""For each kernel family, a single-precision call that launches it: (function, shape, dtype).

Each module here lists those of one domain as `FAMILIES`.
"""

import importlib
import pkgutil

FAMILIES = {
    family: call
    for module in pkgutil.iter_modules(__path__)
    for family, call in importlib.import_module(f"{__name__}.{module.name}").FAMILIES.items()
}
