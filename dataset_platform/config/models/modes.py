"""The load modes."""

from typing import Literal

Mode = Literal["append", "replace", "upsert", "insert_new", "history"]
KEYED_MODES = ("upsert", "insert_new", "history")
UPDATING_MODES = ("upsert", "history")
"""Those in which a batch changes the rows of earlier ones."""
