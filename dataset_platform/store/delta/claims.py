"""Claims on versions of a Delta log. They keep a paused writer from creating an entry that a clean-up has removed.

A conditional put only fails while the entry exists. So a writer first claims the version, then checks that it is still
the next one, and only then puts. A clean-up first lists the entries, then the claims, and deletes no claimed entry.
However long either one pauses, the put meets the entry of whoever came first. A claim never expires.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

WORK_FOLDER = "_work"
_NAME = re.compile(r"(\d+)\.(.+)\.claim")


@dataclass(frozen=True)
class VersionClaim:
    table_folder: Path
    version: int
    owner: str
    """The id of a load, or of another change."""

    def publish(self, deletes: Iterable[str] = ()) -> None:
        """`deletes` are the files that the owner deletes while it holds the claim, relative to the table's folder."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes("\n".join(deletes).encode())

    def pending_deletes(self) -> set[str]:
        try:
            return set(self.path.read_text().splitlines())
        except FileNotFoundError:
            return set()

    def release(self) -> None:
        """Only once no put of the owner can arrive any more."""
        self.path.unlink(missing_ok=True)

    @property
    def path(self) -> Path:
        return self.table_folder / WORK_FOLDER / f"{self.version}.{self.owner}.claim"


def list_claims(table_folder: Path) -> list[VersionClaim]:
    matches = (_NAME.fullmatch(path.name) for path in (table_folder / WORK_FOLDER).glob("*.claim"))
    return [VersionClaim(table_folder, int(match[1]), match[2]) for match in matches if match]
