"""How reports reach Dagster, for datasets and for masking in place alike.

Whoever saves a report puts its id into an outbox. Whoever publishes it as a Dagster event takes the id out. So work
that ran outside Dagster shows there too, and nobody needs a cursor.
"""

from dataset_platform.storage.path import StoragePath
from dataset_platform.store.workspace import LOAD_ID_PATTERN


class Outbox:
    """The ids of the reports that Dagster has yet to show, as empty files in a subfolder of `parent`."""

    def __init__(self, parent: StoragePath) -> None:
        self._folder = parent / "unannounced"

    def add(self, report_id: str) -> None:
        self._folder.mkdir()
        (self._folder / report_id).touch()

    def ids(self) -> list[str]:
        """Oldest first. Files that other programs leave, such as .DS_Store, are skipped."""
        return sorted(path.name for path in self._folder.glob("*") if LOAD_ID_PATTERN.fullmatch(path.name))

    def remove(self, report_id: str) -> None:
        (self._folder / report_id).unlink()
