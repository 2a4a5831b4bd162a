"""What tests get from either SQL server."""

from dataclasses import dataclass
from typing import ClassVar
from urllib.parse import quote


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
