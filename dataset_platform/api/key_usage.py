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

SAVE_INTERVAL_SECONDS = 1.0


class KeyUsage(BaseModel):
    calls: int = 0
    last_call: datetime | None = None

    def __add__(self, other: "KeyUsage") -> "KeyUsage":
        last = max(filter(None, (self.last_call, other.last_call)), default=None)
        return KeyUsage(calls=self.calls + other.calls, last_call=last)


_USAGES = TypeAdapter(dict[str, KeyUsage])


def read_key_usage(folder: Path) -> dict[str, KeyUsage]:
    """By the keys' ids."""
    try:
        return _USAGES.validate_json((folder / "calls.json").read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError:  # a power cut can do that, and a lost count must not keep anyone from listing keys
        logging.getLogger("dsp.server").warning("%s is damaged, so calls are counted from 0.", folder / "calls.json")
        return {}


class UsageCounter:
    def __init__(self) -> None:
        self._unsaved: dict[Path, dict[str, KeyUsage]] = {}
        self._timer: threading.Timer | None = None
        self._counting, self._saving = threading.Lock(), threading.Lock()

    def count(self, folder: Path, key_id: str) -> None:
        self._note(folder, {key_id: KeyUsage(calls=1, last_call=datetime.now(UTC))})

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
                        totals = _USAGES.dump_json(_sum(read_key_usage(folder), counted))
                        replace_file(folder / "calls.json", totals, folder / WORK)
                except (OSError, PlatformError) as error:
                    logging.getLogger("dsp.server").warning("The call counts cannot be saved yet: %s", error)
                    self._note(folder, counted, delay=30)

    def _note(self, folder: Path, counted: dict[str, KeyUsage], delay: float = SAVE_INTERVAL_SECONDS) -> None:
        with self._counting:
            self._unsaved[folder] = _sum(self._unsaved.get(folder, {}), counted)
            if self._timer is None:
                self._timer = threading.Timer(delay, self.save)
                self._timer.daemon = True
                self._timer.start()


def _sum(first: dict[str, KeyUsage], second: dict[str, KeyUsage]) -> dict[str, KeyUsage]:
    return first | {key_id: first.get(key_id, KeyUsage()) + usage for key_id, usage in second.items()}
