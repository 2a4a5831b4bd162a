"""All that depends on the secret. Users join on what comes out, so no output may ever change."""

import hashlib
import hmac
from itertools import pairwise
from math import isqrt

import polars as pl
import pyarrow as pa
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_ROUNDS = 10
_POWERS = [10**digits for digits in range(5, 19)]
_EDGES = sorted([0, *(s * 2**bits for bits in (15, 31, 63) for s in (1, -1)), *_POWERS, *(1 - p for p in _POWERS)])
"""A number stays between the same two of these, and so fits every type that it came from."""


class MaskingKey:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def _for(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, f"dataset-platform masking {purpose}".encode(), "sha256")

    def digests(self, values: pl.Series, purpose: str) -> pl.Series:
        """32 bytes of keyed BLAKE2b for each value's text, so that a number has the same in any type."""
        data = values if values.dtype == pl.Binary else values.cast(pl.String).cast(pl.Binary)
        keyed, distinct = hashlib.blake2b(key=self._for(purpose), digest_size=32), data.drop_nulls().unique()

        def digest(value: bytes) -> bytes:
            state = keyed.copy()
            state.update(value)
            return state.digest()

        digests = pl.DataFrame(
            {"of": distinct, "digest": pl.Series(list(map(digest, distinct.to_list())), dtype=pl.Binary)}
        )
        return data.to_frame("of").join(digests, on="of", how="left", maintain_order="left")["digest"]

    def permute(self, numbers: pl.Series) -> pl.Series:
        """Longs, each replaced by another. No two get the same."""
        places = pl.Series(_EDGES[:-1], dtype=pl.Int64).search_sorted(numbers.fill_null(0), side="right") - 1
        result = numbers.clone()
        for place in places.unique():
            low, high = list(pairwise(_EDGES))[place]
            rows = ((places == place) & numbers.is_not_null()).arg_true()
            if len(rows):
                result.scatter(rows, self._shuffled(numbers.gather(rows) - low, high - low, f"numbers {low}") + low)
        return result

    def _shuffled(self, numbers: pl.Series, size: int, purpose: str) -> pl.Series:
        """A Feistel network over a rectangle that holds range(size). What lands outside goes round again."""
        width = isqrt(size) + 1
        height = size // width + 1
        left, right = numbers // width, numbers % width
        for turn in range(0, _ROUNDS, 2):
            left = (left + self._noise(right, f"{purpose} {turn}") % height) % height
            right = (right + self._noise(left, f"{purpose} {turn + 1}") % width) % width
        result = left * width + right
        outside = (result >= size).arg_true()
        return (
            result.scatter(outside, self._shuffled(result.gather(outside), size, purpose)) if len(outside) else result
        )

    def _noise(self, numbers: pl.Series, purpose: str) -> pl.Series:
        """AES as a keyed function of each number: a whole column takes one call."""
        count = len(numbers)
        blocks = numbers.gather(pl.int_range(2 * count, eager=True) // 2).rechunk().to_arrow()
        plain = blocks.buffers()[1].slice(blocks.offset * 8, count * 16).to_pybytes()
        noise = Cipher(algorithms.AES(self._for(purpose)), modes.ECB()).encryptor().update(plain)
        return pl.Series(pa.Array.from_buffers(pa.int64(), 2 * count, [None, pa.py_buffer(noise)])).gather_every(2)


def draw(digests: pl.Series, choices: int, turn: int = 0) -> pl.Series:
    """A number in range(choices) for each digest. Turns 0 to 7 are independent."""
    return digests.bin.slice(4 * turn, 4).bin.reinterpret(dtype=pl.UInt32).cast(pl.Int64) % choices
