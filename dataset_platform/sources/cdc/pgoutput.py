"""Takes the changed keys out of the messages of pgoutput, protocol version 1. All other values are skipped."""

import struct
from collections.abc import Sequence

Key = tuple[str | None, ...]
"""A row's key, as PostgreSQL writes its values."""

_IDENTITY_FLAG = 1
_TYPE_BYTES = 8


class KeysUnknown(Exception):
    """The log does not tell which rows changed."""


class KeyDecoder:
    """Collects the old and the new key of each inserted, updated and deleted row."""

    def __init__(self, key_columns: Sequence[str]) -> None:
        self.keys: set[Key] = set()
        self.key_bytes = 0
        self._key_columns = key_columns
        self._key_positions: dict[bytes, list[int] | None] = {}
        """By relation. None while its replica identity does not cover the key."""

    def decode(self, message: bytes) -> None:
        """Take a Relation, Insert, Update or Delete message. Raises KeysUnknown."""
        relation = message[1:5]
        try:
            if message[:1] == b"R":
                self._key_positions[relation] = self._find_key(message)
            else:
                self._add_keys(message, self._key_positions.get(relation))
        except (struct.error, IndexError, ValueError):  # the message was cut short
            raise KeysUnknown from None

    def _find_key(self, message: bytes) -> list[int] | None:
        offset = message.index(0, message.index(0, 5) + 1) + 2  # after the schema, the name and the kind of identity
        (count,) = struct.unpack_from("!h", message, offset)
        offset += 2
        positions = {}
        for position in range(count):
            end = message.index(0, offset + 1)
            if message[offset] & _IDENTITY_FLAG:
                positions[message[offset + 1 : end].decode()] = position
            offset = end + 1 + _TYPE_BYTES
        if not positions.keys() >= set(self._key_columns):
            return None
        return [positions[name] for name in self._key_columns]

    def _add_keys(self, message: bytes, positions: list[int] | None) -> None:
        """An update has the old row's identity first, if that changed or is stored out of line."""
        if positions is None:
            raise KeysUnknown
        old_key, offset = _read_key(message, 5, positions, None)
        self._add(old_key)
        if message[:1] == b"U" and message[5:6] != b"N":
            self._add(_read_key(message, offset, positions, old_key)[0])

    def _add(self, key: Key) -> None:
        if key not in self.keys:
            self.keys.add(key)
            self.key_bytes += sum(len(value or "") for value in key)


def _read_key(message: bytes, offset: int, positions: list[int], old_key: Key | None) -> tuple[Key, int]:
    """The key in the tuple at `offset`, and where that tuple ends."""
    (count,) = struct.unpack_from("!h", message, offset + 1)
    offset += 3
    key: list[str | None] = [None] * len(positions)
    for position in range(count):
        kind = message[offset : offset + 1]
        offset += 1
        value = None
        if kind == b"t":
            (length,) = struct.unpack_from("!i", message, offset)
            value = slice(offset + 4, offset + 4 + length)
            offset = value.stop
        if offset > len(message):
            raise KeysUnknown
        if position not in positions:
            continue
        place = positions.index(position)
        if value:
            key[place] = message[value].decode()
        elif kind == b"u":  # a large value that did not change
            if old_key is None:
                raise KeysUnknown
            key[place] = old_key[place]
    return tuple(key), offset
