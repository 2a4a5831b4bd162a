"""How often each API key was used. A server process counts in memory, and adds its counts to the lake once a second."""

import logging
import threading
from datetime import UTC, datetime

from pydantic import BaseModel, TypeAdapter

from dataset_platform.errors import PlatformError
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.delta.claims import WORK_FOLDER

SAVE_INTERVAL_SECONDS = 1.0
RETRY_SECONDS = 30.0
_FILE_NAME = "calls.json"
_logger = logging.getLogger("dsp.server")


class KeyUsage(BaseModel):
    """The number of one key's requests, and the time of the latest."""

    calls: int = 0
    last_call: datetime | None = None

    def __add__(self, other: "KeyUsage") -> "KeyUsage":
        last_call = max(filter(None, (self.last_call, other.last_call)), default=None)
        return KeyUsage(calls=self.calls + other.calls, last_call=last_call)


UsageByKeyId = dict[str, KeyUsage]
_FILE_FORMAT = TypeAdapter(UsageByKeyId)


def read_key_usage(folder: StoragePath) -> UsageByKeyId:
    """The saved counts in a key store's folder."""
    try:
        return _FILE_FORMAT.validate_json((folder / _FILE_NAME).read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError:  # a power cut can damage the file, and a lost count must not keep anyone from listing keys
        _logger.warning("%s is damaged, so calls are counted from 0.", folder / _FILE_NAME)
        return {}


class UsageCounter:
    """Counts requests from any thread, and saves the counts in the background."""

    def __init__(self) -> None:
        self._unsaved: dict[StoragePath, UsageByKeyId] = {}
        self._timer: threading.Timer | None = None
        self._counting = threading.Lock()
        self._saving = threading.Lock()

    def count(self, folder: StoragePath, key_id: str) -> None:
        self._add(folder, {key_id: KeyUsage(calls=1, last_call=datetime.now(UTC))}, save_after=SAVE_INTERVAL_SECONDS)

    def save(self) -> None:
        """Add the counts to those in the lake. Counts that cannot be saved are kept for the next attempt."""
        with self._saving:
            for folder, counts in self._take_unsaved().items():
                work_folder = folder / WORK_FOLDER
                try:
                    work_folder.mkdir()
                    with (work_folder / "calls.lock").lock():
                        totals = _FILE_FORMAT.dump_json(_sum(read_key_usage(folder), counts))
                        (folder / _FILE_NAME).write_atomically(totals, work_folder)
                except (OSError, PlatformError) as error:
                    _logger.warning("The call counts cannot be saved yet: %s", error)
                    self._add(folder, counts, save_after=RETRY_SECONDS)

    def _take_unsaved(self) -> dict[StoragePath, UsageByKeyId]:
        with self._counting:
            if self._timer:
                self._timer.cancel()
            self._timer = None
            unsaved = self._unsaved
            self._unsaved = {}
            return unsaved

    def _add(self, folder: StoragePath, counts: UsageByKeyId, *, save_after: float) -> None:
        with self._counting:
            self._unsaved[folder] = _sum(self._unsaved.get(folder, {}), counts)
            if self._timer is None:
                self._timer = threading.Timer(save_after, self.save)
                self._timer.daemon = True
                self._timer.start()


def _sum(first: UsageByKeyId, second: UsageByKeyId) -> UsageByKeyId:
    return first | {key_id: first.get(key_id, KeyUsage()) + usage for key_id, usage in second.items()}
