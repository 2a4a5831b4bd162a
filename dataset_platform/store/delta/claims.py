"""Claims on versions of a Delta log. They stop a paused writer from recreating an entry that a vacuum has deleted.

A conditional put fails only while the entry exists. So a writer first claims the version, then checks that it is still
the next one, and only then puts. A vacuum first lists the entries, then the claims, and deletes no claimed entry.
However long either one pauses, a late put finds the winner's entry and fails. A claim never expires.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from dataset_platform.storage.path import StoragePath

WORK_FOLDER = "_work"
"""In a table's folder: claims, locks and the workspaces of running loads."""
_CLAIM_NAME = re.compile(r"(?P<version>\d+)\.(?P<owner>.+)\.claim")


@dataclass(frozen=True)
class VersionClaim:
    """A marker file saying that a writer may be about to create one version of the log."""

    table_folder: StoragePath
    version: int
    owner: str
    """The id of a load, or of another change."""

    @property
    def path(self) -> StoragePath:
        return self.table_folder / WORK_FOLDER / f"{self.version}.{self.owner}.claim"

    def publish(self, deletes: Iterable[str] = ()) -> None:
        """`deletes` are the files that the owner deletes while it holds the claim, relative to the table's folder."""
        self.path.parent.mkdir()
        self.path.write_bytes("\n".join(deletes).encode())

    def pending_deletes(self) -> set[str]:
        try:
            return set(self.path.read_text().splitlines())
        except FileNotFoundError:
            return set()

    def release(self) -> None:
        """Call this only when no put by the owner can still arrive."""
        self.path.unlink()


def list_claims(table_folder: StoragePath) -> list[VersionClaim]:
    matches = (_CLAIM_NAME.fullmatch(path.name) for path in (table_folder / WORK_FOLDER).glob("*.claim"))
    return [VersionClaim(table_folder, int(match["version"]), match["owner"]) for match in matches if match]
