"""The table. Each module here lists the records of one namespace as `RECORDS`."""

import importlib
import pkgutil

from tests.operations.records import Operation

TABLES = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").RECORDS
    for module in pkgutil.iter_modules(__path__)
}
RECORDS = [record for table in TABLES.values() for record in table]
OPERATIONS = [record for record in RECORDS if isinstance(record, Operation)]
