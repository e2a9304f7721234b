"""`pytest tests/operations --records views,take` runs some records only."""

from tests.operations.table import TABLES


def pytest_addoption(parser):
    parser.addoption("--records", help="names of records, or of modules in table/, with commas")


def _record_of(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return getattr(parameters.get("call"), "operation", parameters.get("operation"))


def pytest_collection_modifyitems(config, items):
    if wanted := config.getoption("--records", None):
        names = set(wanted.split(","))
        names |= {record.name for table in names & set(TABLES) for record in TABLES[table]}
        items[:] = [item for item in items if getattr(_record_of(item), "name", None) in names]
