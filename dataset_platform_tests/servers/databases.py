"""What tests get from either SQL server."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote

from dataset_platform_tests.servers.processes import GID, UID


@dataclass(frozen=True)
class Database:
    scheme: ClassVar[str]
    host: str
    port: int
    user: str
    password: str
    database: str

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.user}:{quote(self.password, safe='')}@{self.host}:{self.port}/{self.database}"


def private_copy(key: Path, folder: Path) -> Path:
    """A server refuses a key that others can read."""
    copy = Path(shutil.copy(key, folder))
    copy.chmod(0o600)
    os.chown(copy, UID, GID)
    return copy
