import phonenumbers
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset_platform.conform.prepare import phones

FORMATS = phonenumbers.PhoneNumberFormat
KINDS = [getattr(phonenumbers.PhoneNumberType, kind) for kind in ("MOBILE", "FIXED_LINE", "TOLL_FREE")]
REGIONS = sorted(phonenumbers.SUPPORTED_REGIONS)


def examples(region):
    return [number for kind in KINDS if (number := phonenumbers.example_number_for_type(region, kind))]


def notations(number, region, chance):
    code, national = number.country_code, phonenumbers.national_significant_number(number)
    yield from (phonenumbers.format_number(number, way) for way in (FORMATS.E164, FORMATS.NATIONAL, FORMATS.RFC3966))
    yield phonenumbers.format_out_of_country_calling_number(number, region)
    for start in ("", "0", "1", "8", f"{code}", f"{code}0", f"+{code} (0)", f"(+{code}) ", f"00{code}", f"+00{code}"):
        for _ in range(3):
            kept = chance.randrange(len(national) + 1)
            size = len(national) - kept + chance.choice([0, 0, 0, 0, -3, -1, 1, 2])
            digits = national[:kept] + "".join(chance.choices("0123456789", k=size))
            yield start + "".join(digit + chance.choice(["", "", "", "", *" .-/\u00a0\u202f"]) for digit in digits)


@pytest.mark.slow
def test_the_fast_path_gives_what_the_library_gives_in_every_region(monkeypatch):
    library = phones.parse_with_library
    all_texts, left_to_library = [], []
    monkeypatch.delenv("DSP_FAST_PATHS", raising=False)
    monkeypatch.setattr(phones, "MIN_VECTORIZED_ROWS", 1)
    monkeypatch.setattr(phones, "parse_with_library", lambda *call: left_to_library.append(call) or library(*call))

    @settings(max_examples=1)
    @given(st.randoms(use_true_random=True))  # too many digits to draw one by one
    def compare(chance):
        for region in REGIONS:
            numbers = [*examples(region), examples(chance.choice(REGIONS))[0]]
            texts = [text for number in numbers for text in notations(number, region, chance)]
            actual = phones.to_e164(pl.Series(texts), region)
            assert dict(zip(texts, actual, strict=True)) == {text: library(text, region) for text in texts}, region
            all_texts.extend(texts)

    compare()
    assert len(left_to_library) < len(all_texts) / 5


def test_the_example_numbers_of_every_region_count_as_numbers():
    for region in REGIONS:
        for number in examples(region):
            written = phonenumbers.format_number(number, FORMATS.NATIONAL)
            assert phones.parse_with_library(written, region) == phonenumbers.format_number(number, FORMATS.E164)


def test_common_notations_never_reach_the_library(monkeypatch):
    monkeypatch.delenv("DSP_FAST_PATHS", raising=False)
    monkeypatch.delattr(phones, "parse_with_library")
    texts = ["0660036339", "06 60 03 63 39", "+33 6 60 03 63 39", "0033660036339", "+33 (0)6.60.03.63.39"] * 50
    assert set(phones.to_e164(pl.Series(texts), "FR")) == {"+33660036339"}


@pytest.mark.parametrize(
    "text", ["0660036339 ext. 12", "0660036339#2", "06 60 03 ABCD", "0660036339 / 0660036340", "0000000000", "-", "n/a"]
)
def test_what_e164_would_change_is_no_number(text):
    assert phones.to_e164(pl.Series([text, None, "Tél : 06 60 03 63 39"]), "FR").to_list() == [
        None,
        None,
        "+33660036339",
    ]
