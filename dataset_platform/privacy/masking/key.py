"""The keyed primitives behind masking: a hash, and a permutation of integers. Their outputs must never change."""

import hashlib
import hmac
from itertools import pairwise
from math import isqrt

import polars as pl
import pyarrow as pa
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

FEISTEL_ROUNDS = 10
_POWERS_OF_TEN = [10**digits for digits in range(5, 19)]
_RANGE_EDGES = sorted(
    [
        *(0, 2**15, -(2**15), 2**31, -(2**31), 2**63, -(2**63)),
        *_POWERS_OF_TEN,
        *(1 - power for power in _POWERS_OF_TEN),
    ]
)
"""The limits of integer and decimal types. A permuted number stays between the same two, so it fits the same types."""


class MaskingKey:
    """A masking rule's secret. Each `purpose` derives its own subkey, so that methods reveal nothing of each other."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def digests(self, values: pl.Series, purpose: str) -> pl.Series:
        """32 bytes of keyed BLAKE2b for each value. It hashes the text, so that a number's type does not matter."""
        data = values if values.dtype == pl.Binary else values.cast(pl.String).cast(pl.Binary)
        keyed_hash = hashlib.blake2b(key=self._subkey(purpose), digest_size=32)

        def digest(value: bytes) -> bytes:
            state = keyed_hash.copy()
            state.update(value)
            return state.digest()

        distinct = data.drop_nulls().unique()
        digests = pl.Series(list(map(digest, distinct.to_list())), dtype=pl.Binary)
        lookup = pl.DataFrame({"value": distinct, "digest": digests})
        return data.to_frame("value").join(lookup, on="value", how="left", maintain_order="left")["digest"]

    def permute(self, numbers: pl.Series) -> pl.Series:
        """Map each 64-bit integer to another of about its size, without collisions."""
        ranges = list(pairwise(_RANGE_EDGES))
        range_starts = pl.Series(_RANGE_EDGES[:-1], dtype=pl.Int64)
        range_indexes = range_starts.search_sorted(numbers.fill_null(0), side="right") - 1
        result = numbers.clone()
        for index in range_indexes.unique():
            low, high = ranges[index]
            rows = ((range_indexes == index) & numbers.is_not_null()).arg_true()
            if len(rows):
                offsets = self._permute_range(numbers.gather(rows) - low, high - low, f"numbers {low}")
                result.scatter(rows, offsets + low)
        return result

    def _subkey(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, f"dataset-platform masking {purpose}".encode(), "sha256")

    def _permute_range(self, numbers: pl.Series, size: int, purpose: str) -> pl.Series:
        """Permute range(size), by a Feistel network over a slightly larger rectangle and cycle walking."""
        width = isqrt(size) + 1
        height = size // width + 1
        left = numbers // width
        right = numbers % width
        for round_number in range(0, FEISTEL_ROUNDS, 2):
            left = (left + self._round_function(right, f"{purpose} {round_number}") % height) % height
            right = (right + self._round_function(left, f"{purpose} {round_number + 1}") % width) % width
        result = left * width + right
        out_of_range = (result >= size).arg_true()
        if len(out_of_range):
            result.scatter(out_of_range, self._permute_range(result.gather(out_of_range), size, purpose))
        return result

    def _round_function(self, numbers: pl.Series, purpose: str) -> pl.Series:
        """AES as a pseudorandom function, so that a whole column takes one call. Each number, twice, is one block."""
        count = len(numbers)
        doubled = numbers.gather(pl.int_range(2 * count, eager=True) // 2).rechunk().to_arrow()
        plaintext = doubled.buffers()[1].slice(doubled.offset * 8, count * 16).to_pybytes()
        ciphertext = Cipher(algorithms.AES(self._subkey(purpose)), modes.ECB()).encryptor().update(plaintext)
        return pl.Series(pa.Array.from_buffers(pa.int64(), 2 * count, [None, pa.py_buffer(ciphertext)])).gather_every(2)


def index_from_digest(digests: pl.Series, size: int, slot: int = 0) -> pl.Series:
    """A number in range(size) for each digest. Slots 0 to 7 use different bytes, and so are independent."""
    return digests.bin.slice(4 * slot, 4).bin.reinterpret(dtype=pl.UInt32).cast(pl.Int64) % size
