"""Times the phone step on two million distinct French numbers in five spellings."""

import time

import polars as pl

from dataset_platform.config.models.preparation import PhoneStep
from dataset_platform.conform.prepare.phones import parse_with_library
from dataset_platform.conform.prepare.steps import apply_steps

COUNT = 2_000_000

row = pl.int_range(COUNT)
digits = (600_000_000 + row * 37).cast(pl.String)
pairs = [digits.str.head(1), *(digits.str.slice(start, 2) for start in (1, 3, 5, 7))]
spaced, dotted = (pl.concat_str(pairs, separator=sign) for sign in " .")
spellings = pl.concat_list("0" + digits, "0" + spaced, "+33 " + spaced, "0033" + digits, "0" + dotted)
text, wanted = pl.select(text=spellings.list.get(row % 5), wanted="+33" + digits)

times = []
for _ in range(5):
    start = time.perf_counter()
    result = apply_steps(text, (PhoneStep(phone="FR"),))
    times.append(time.perf_counter() - start)
    assert result.values.equals(wanted)
start = time.perf_counter()
for each in text.head(COUNT // 100):
    parse_with_library(each, "FR")
print(f"phone step, median of 5: {sorted(times)[2]:.2f} s")
print(f"the library alone, scaled up from 1%: {(time.perf_counter() - start) * 100:.0f} s")
