"""How often each key was used. A process counts in memory, and adds its counts to the lake's once a second."""

import logging
import threading
from datetime import UTC, datetime

from pydantic import BaseModel, TypeAdapter

from dataset_platform.errors import PlatformError
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.delta.claims import WORK_FOLDER

SAVE_INTERVAL_SECONDS = 1.0


class KeyUsage(BaseModel):
    calls: int = 0
    last_call: datetime | None = None

    def __add__(self, other: "KeyUsage") -> "KeyUsage":
        last = max(filter(None, (self.last_call, other.last_call)), default=None)
        return KeyUsage(calls=self.calls + other.calls, last_call=last)


_USAGES = TypeAdapter(dict[str, KeyUsage])


def read_key_usage(folder: StoragePath) -> dict[str, KeyUsage]:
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
        self._unsaved: dict[StoragePath, dict[str, KeyUsage]] = {}
        self._timer: threading.Timer | None = None
        self._counting, self._saving = threading.Lock(), threading.Lock()

    def count(self, folder: StoragePath, key_id: str) -> None:
        self._note(folder, {key_id: KeyUsage(calls=1, last_call=datetime.now(UTC))})

    def save(self) -> None:
        with self._saving:
            with self._counting:
                if self._timer:
                    self._timer.cancel()
                unsaved, self._unsaved, self._timer = self._unsaved, {}, None
            for folder, counted in unsaved.items():
                try:
                    (folder / WORK_FOLDER).mkdir()
                    with (folder / WORK_FOLDER / "calls.lock").lock():
                        totals = _USAGES.dump_json(_sum(read_key_usage(folder), counted))
                        (folder / "calls.json").write_atomically(totals, folder / WORK_FOLDER)
                except (OSError, PlatformError) as error:
                    logging.getLogger("dsp.server").warning("The call counts cannot be saved yet: %s", error)
                    self._note(folder, counted, delay=30)

    def _note(self, folder: StoragePath, counted: dict[str, KeyUsage], delay: float = SAVE_INTERVAL_SECONDS) -> None:
        with self._counting:
            self._unsaved[folder] = _sum(self._unsaved.get(folder, {}), counted)
            if self._timer is None:
                self._timer = threading.Timer(delay, self.save)
                self._timer.daemon = True
                self._timer.start()


def _sum(first: dict[str, KeyUsage], second: dict[str, KeyUsage]) -> dict[str, KeyUsage]:
    return first | {key_id: first.get(key_id, KeyUsage()) + usage for key_id, usage in second.items()}
