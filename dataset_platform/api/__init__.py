"""The one entry to the platform, for Python, the command line, the HTTP server and Dagster.

Each operation is composed here once, with its confirmation, its audit event and its alerts. A front end parses its
input, calls one function with a `Caller`, and presents the result:

    from dataset_platform import api

    report = api.changes.undo(dataset, api.Caller.user("cli"))

`Project` and `Dataset` are the public front end for Python. The modules are internal, one for each subject.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dataset_platform.api import (
        alerts,
        authoring,
        automation,
        changes,
        dbt,
        erasure,
        keys,
        loading,
        maintenance,
        masking,
        previews,
        publishing,
        quarantine,
        reading,
        refreshing,
        sending,
        staged_uploads,
        status,
        uploads,
    )
    from dataset_platform.api.caller import Caller
    from dataset_platform.api.python import Dataset, Project

__all__ = [
    "Caller",
    "Dataset",
    "Project",
    "alerts",
    "authoring",
    "automation",
    "changes",
    "dbt",
    "erasure",
    "keys",
    "loading",
    "maintenance",
    "masking",
    "previews",
    "publishing",
    "quarantine",
    "reading",
    "refreshing",
    "sending",
    "staged_uploads",
    "status",
    "uploads",
]
_MODULE_OF_CLASS = {"Caller": "caller", "Dataset": "python", "Project": "python"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import a module on first use, so that a load does not wait for Dagster, DuckDB or a database driver."""
        if name in _MODULE_OF_CLASS:
            return getattr(import_module(f"{__name__}.{_MODULE_OF_CLASS[name]}"), name)
        if name in __all__:
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
