"""How often each key was used. A process counts in memory, and adds its counts to the lake's once a second."""

import logging
import threading
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from dataset_platform.errors import PlatformError
from dataset_platform.storage.locks import lock_at
from dataset_platform.store.durable import replace_file
from dataset_platform.store.workspace import FOLDER as WORK

SECONDS_UNSAVED = 1.0


class Usage(BaseModel):
    calls: int = 0
    last_call: datetime | None = None

    def __add__(self, other: "Usage") -> "Usage":
        last = max(filter(None, (self.last_call, other.last_call)), default=None)
        return Usage(calls=self.calls + other.calls, last_call=last)


_USAGES = TypeAdapter(dict[str, Usage])


def usages(folder: Path) -> dict[str, Usage]:
    """By the keys' ids."""
    try:
        return _USAGES.validate_json((folder / "calls.json").read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError:  # a power cut can do that, and a lost count must not keep anyone from listing keys
        logging.getLogger("dsp.server").warning("%s is damaged, so calls are counted from 0.", folder / "calls.json")
        return {}


class Counter:
    def __init__(self) -> None:
        self._unsaved: dict[Path, dict[str, Usage]] = {}
        self._timer: threading.Timer | None = None
        self._counting, self._saving = threading.Lock(), threading.Lock()

    def count(self, folder: Path, key_id: str) -> None:
        self._note(folder, {key_id: Usage(calls=1, last_call=datetime.now(UTC))})

    def save(self) -> None:
        with self._saving:
            with self._counting:
                if self._timer:
                    self._timer.cancel()
                unsaved, self._unsaved, self._timer = self._unsaved, {}, None
            for folder, counted in unsaved.items():
                try:
                    (folder / WORK).mkdir(exist_ok=True)
                    with lock_at(folder / WORK / "calls.lock"):
                        totals = _USAGES.dump_json(_sum(usages(folder), counted))
                        replace_file(folder / "calls.json", totals, folder / WORK)
                except (OSError, PlatformError) as error:
                    logging.getLogger("dsp.server").warning("The call counts cannot be saved yet: %s", error)
                    self._note(folder, counted, delay=30)

    def _note(self, folder: Path, counted: dict[str, Usage], delay: float = SECONDS_UNSAVED) -> None:
        with self._counting:
            self._unsaved[folder] = _sum(self._unsaved.get(folder, {}), counted)
            if self._timer is None:
                self._timer = threading.Timer(delay, self.save)
                self._timer.daemon = True
                self._timer.start()


def _sum(first: dict[str, Usage], second: dict[str, Usage]) -> dict[str, Usage]:
    return first | {key_id: first.get(key_id, Usage()) + usage for key_id, usage in second.items()}
