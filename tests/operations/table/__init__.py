"""The table. Each module here lists the records of one namespace as `RECORDS`."""

import importlib
import pkgutil

from tests.operations.records import Operation

RECORDS = [
    record
    for module in pkgutil.iter_modules(__path__)
    for record in importlib.import_module(f"{__name__}.{module.name}").RECORDS
]
OPERATIONS = [record for record in RECORDS if isinstance(record, Operation)]
