"""Recognizes kinds of values, such as emails and IBANs. A `ValueTest` takes a text column and marks those that pass."""

import gettext
import ipaddress
import re
from collections.abc import Callable
from functools import cache

import polars as pl

ValueTest = Callable[[pl.Series], pl.Series]

EMAIL = r"[\w.%+'-]+(?:@|%40)[\w-]+(?:\.[\w-]+)*\.\p{L}{2,}"
IBAN = r"(?i:[A-Z]{2}[0-9]{2}(?:[ -]?[A-Z0-9]){11,30})"
CARD = r"[0-9]{13,19}|[0-9]{4}(?:[ -][0-9]{4}){3}|[0-9]{4}[ -][0-9]{6}[ -][0-9]{4,5}"
IP = r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[0-9A-Fa-f]{1,4}(?::[0-9A-Fa-f]{0,4}){2,7}"
PHONE = (
    r"\+[1-9](?:[ ./()-]{0,2}[0-9]){7,14}"
    r"|(?:\([2-9][0-9]{2}\) ?|[2-9][0-9]{2}[.-])[0-9]{3}[.-][0-9]{4}"
    r"|0[1-9](?:(?: [0-9]{2}){4}|(?:\.[0-9]{2}){4}|(?:-[0-9]{2}){4})"
    r"|0[1-9][0-9]{1,3}(?: | ?/ ?)[0-9]{3,4} ?[0-9]{3,4}"
)
STREET = (
    r"[0-9]+[a-zA-Z]?,? (?:[\p{Lu}0-9][\w.'’-]* ){1,3}"
    r"(?i:street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|way|court|close|place|square|terrace)\b"
    r"|(?i:[0-9]+(?: ?bis| ?ter)?,? (?:rue|avenue|av\.?|boulevard|bd|chemin|allée|impasse|quai|route de|place de)) \w"
    r"|\p{Lu}[\p{L}-]* ?(?i:straße|strasse|str\.|weg|allee|gasse|platz) ?[0-9]+"
    r"|(?:(?i:calle|avenida|avda\.?|paseo|plaza)|C/) [\p{L} .]{2,40},? [0-9]+"
)
NATIONAL_ID = (
    r"[0-9]{3}-[0-9]{2}-[0-9]{4}"  # United States
    r"|[A-CEGHJ-PR-TW-Z]{2}(?: ?[0-9]{2}){3} ?[A-D]"  # United Kingdom
    r"|[12] ?[0-9]{2} ?[0-9]{2} ?(?:[0-9]{2}|2[AB])(?: ?[0-9]{3}){2} ?[0-9]{2}"  # France
    r"|[0-9XYZ][0-9]{7}-?[A-Z]"  # Spain
    r"|[A-Z]{6}[0-9]{2}[A-Z][0-9]{2}[A-Z][0-9]{3}[A-Z]"  # Italy
)
PASSWORD_HASH = r"(?:\$(?:2[abxy]|[156y])\$|\$?(?:argon2(?:id?|d)?|scrypt|pbkdf2)[_:$-])\S{20,}"
TOKEN = (
    r"eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]*"  # a JSON Web Token
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}"
    r"|(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|[sr]k_(?:live|test)_|sk-|AIza|dsp_(?:key|link)_)[\w-]{20,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----.*"
)
_CARD_ISSUER_RANGES = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})|(?:5[1-5]|2[2-7]|35|6[0245])\d{14}|3[47]\d{13}|3[068]\d{12}"
)
_COMPANY_MARKER = r"(?i)\b(?:inc|ltd|llc|plc|corp|co|company|group|gmbh|ag|kg|sa|sas|sarl|sl|s\.[al]|bv|holdings?)\b|&"
_GIVEN_NAMES = """
aaron adam ada adrian adriana agnes ahmed aisha alain alan albert alberto alejandra alejandro alex alexander alexandra
alexandre alfonso ali alice alicia alvaro amanda amelia amelie amy ana andre andrea andreas andres andrew angela anja
ann anna anne anthony antoine antonio arthur ashley barbara beatriz ben benjamin bernard bernd betty birgit bob brenda
brian brigitte bruno camille carl carla carlos carmen carol caroline catherine cecile celine chantal charles chen
chloe chris christian christiane christina christine christophe christopher claire clara claude claudia cristina
cynthia daniel daniela dave david deborah denis dennis diana diego dieter dirk dolores dominique donald donna dorothy
eduardo edward elena elisabeth elizabeth elke elodie emilie emily emma enrique eric erika eva eve fatima felix
fernando florian francisco francois francoise frank franz frederic gabriel gabriele gary george georges gerard gerhard
gregory guillaume gunter hannah hans harry heike heinz helen helene helga helmut henri henry hiroshi horst hugo ian
ines ingrid irene isabel isabella isabelle ivan jack jacob jacqueline jacques james jan jane janet jason javier jean
jeanne jeffrey jennifer jens jessica joao joe john jonas jonathan jorg jorge jose josef joseph joshua juan juana julia
julie julien jurgen justin karen karin karl kate katharina katherine kenneth kevin kimberly klaus larry laura laurent
lea lena leon linda lisa louis louise luc luca lucas lucia lucie lucy luis lukas manfred manon manuel marc marco
margaret maria marie mario markus marta martin martina martine mary mathieu matthew matthias maxime melissa mia
michael michel michelle miguel mike mohamed mohammed monika monique muhammad nancy nathalie nathan nicholas nicolas
nicole nina noah olga oliver olivia olivier omar pablo pamela pascal patricia patrick paul paula pauline pedro peter
petra philip philippe pierre pilar priya rachel rafael rahul ralf ramon raquel raul rebecca renate rene ricardo
richard robert roberto roger ronald rosa ruth ryan sabine sam samantha samuel sandra sandrine sara sarah scott
sebastian sebastien sergio sharon silvia simon sophia sophie stefan stefanie stephane stephanie stephen steve steven
susan susanne sven sylvie teresa thierry thomas tim timothy tobias tom ursula uwe valerie veronique victor vincent
walter wei werner william wolfgang yuki yves zoe
"""
"""Common given names, without accents. Those that are also everyday words or cities are left out."""


def is_iban(text: str) -> bool:
    from stdnum import iban

    return bool(iban.is_valid(text, check_country=False))


def is_card(text: str) -> bool:
    """Whether the number is in an issuer's range and has a valid check digit."""
    from stdnum import luhn

    digits = re.sub("[ -]", "", text)
    return bool(_CARD_ISSUER_RANGES.fullmatch(digits) and luhn.is_valid(digits))


def is_national_id(text: str) -> bool:
    """Whether a match of NATIONAL_ID has valid check digits. American and British numbers have none, and pass."""
    from stdnum.es import dni, nie
    from stdnum.fr import nir
    from stdnum.it import codicefiscale

    has_no_check_digits = text.count("-") == 2 or (text[:2].isalpha() and not text[2].isalpha())
    return has_no_check_digits or any(scheme.is_valid(text) for scheme in (nir, dni, nie, codicefiscale))


def is_ip(text: str) -> bool:
    """Whether it is a plausible IP address. Four small numbers are more likely a version, and `12:30::` a time."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    if address.version == 6:
        return len(text.partition(":")[0]) == 4 and not address.is_reserved
    return address.packed[0] == 10 or address.packed[0] > 20 or sum(part > 30 for part in address.packed) > 1


def is_phone(text: str) -> bool:
    """Whether a match of PHONE is a phone number. A national format passes by its shape alone."""
    import phonenumbers

    if not text.startswith("+"):
        return True
    try:
        number = phonenumbers.parse(text)
    except phonenumbers.NumberParseException:
        return False
    is_signed_number = re.fullmatch(r"\+\d+(?:\.\d{1,6})?", text)
    if is_signed_number:
        return "." not in text and phonenumbers.is_valid_number(number)
    return phonenumbers.is_possible_number(number)


def could_be_name(values: pl.Series) -> pl.Series:
    """Marks values of up to five words of letters that do not look like a company's name."""
    has_shape = values.str.contains(r"^\p{L}[\p{L}\p{M}.'’-]*(?:,? [\p{L}\p{M}.'’-]+){0,4}$")
    return has_shape & ~values.str.contains(_COMPANY_MARKER)


def has_given_name(values: pl.Series) -> pl.Series:
    """Marks names that have a common given name: first, after a title, or after "Surname, "."""
    is_name_like = could_be_name(values)
    if not is_name_like.any():
        return is_name_like
    given_name = r"^(?:[^,]+, |(?:mrs?|ms|miss|dr|m|mme|herr|frau|sra?)\.? )?(\p{L}+)"
    return is_name_like & _casefold(values).str.extract(given_name).is_in(_GIVEN_NAMES.split())


def _full_match(pattern: str, is_valid: Callable[[str], bool] | None = None) -> ValueTest:
    """A test that the whole value matches. `is_valid` then runs once for each distinct match."""

    def test(values: pl.Series) -> pl.Series:
        matches = values.str.contains(f"^(?:{pattern})$")
        if is_valid is None or not matches.any():
            return matches
        return values.is_in([value for value in values.filter(matches).unique() if is_valid(value)])

    return test


def _casefold(values: pl.Series) -> pl.Series:
    """In lower case, without accents."""
    return values.str.normalize("NFKD").str.replace_all(r"\p{M}", "").str.to_lowercase()


@cache
def _countries() -> tuple[list[str], list[str]]:
    """The ISO codes, and the case-folded names in English, French, German and Spanish."""
    import pycountry

    codes = ["UK"]
    english_names = []
    for country in pycountry.countries:
        codes += [country.alpha_2, country.alpha_3]
        english_names += [country.name, getattr(country, "common_name", country.name)]
    names = [*english_names, "Russia", "Turkey", "England"]
    for language in ("fr", "de", "es"):
        translation = gettext.translation("iso3166-1", pycountry.LOCALES_DIR, [language])
        names += map(translation.gettext, english_names)
    return codes, _casefold(pl.Series(names)).to_list()


def _is_country(values: pl.Series) -> pl.Series:
    codes, names = _countries()
    return values.is_in(codes) | _casefold(values).is_in(names)


STRICT_TESTS: dict[str, ValueTest] = {
    "email": _full_match(rf"(?:[^<>@]*<)?{EMAIL}>?(?:[,; ]+{EMAIL})*"),
    "iban": _full_match(IBAN, is_iban),
    "card_number": _full_match(CARD, is_card),
    "national_id": _full_match(NATIONAL_ID, is_national_id),
    "password": _full_match(PASSWORD_HASH),
    "token": _full_match(rf"(?:Bearer )?(?:{TOKEN})"),
    "ip_address": _full_match(IP, is_ip),
    "url": _full_match(r"(?i:https?://|s?ftp://|www\.)\S+"),
    "phone": _full_match(PHONE, is_phone),
    "address": lambda values: values.str.contains(f"^(?:[^,]{{1,30}}, )?(?:{STREET})"),
    "postcode": _full_match(r"[A-Z]{1,2}[0-9][A-Z0-9]? [0-9][A-Z]{2}|[A-Z][0-9][A-Z] [0-9][A-Z][0-9]"),
    "country": _is_country,
    "name": has_given_name,
}
"""Tests that are reliable without help from the column's name. The first that passes decides."""

LENIENT_TESTS: dict[str, ValueTest] = {
    "email": _full_match(r".*\S@\S.*"),
    "iban": _full_match(r"[A-Za-z]{2}[0-9]{2}[\w *-]{8,}"),
    "card_number": _full_match(r"(?:[0-9*Xx][ -]?){12,19}"),
    "ip_address": _full_match(rf"(?:{IP}|::[\w:.]+)(?:[/:][0-9]+)?"),
    "national_id": _full_match(r"(?:[\w ./-]*[0-9]){5}[\w ./-]*"),
    "passport": _full_match(r"(?:[\w -]*[0-9]){2}[\w -]*"),
    "password": _full_match(r".{4,}"),
    "token": _full_match(rf"(?:Bearer )?\S{{8,}}|{TOKEN}"),
    "url": _full_match(r"\S*(?:/|\.\p{L}{2})\S*"),
    "phone": _full_match(r"[+(]{0,2}[0-9](?:[ ./()-]{0,3}[0-9]){6,16}(?:[ ,;x/].*)?"),
    "address": lambda values: values.str.contains(r"\b\p{L}{3,}\b") & ~values.str.contains(r"@|://"),
    "postcode": _full_match(r"(?i:[A-Z]{0,2}-?[0-9][A-Z0-9 -]{2,8})"),
    "country": lambda values: _is_country(values.str.to_uppercase()),
    "name": lambda values: values.str.contains(r"^\p{L}") & ~values.str.contains(f"@|{_COMPANY_MARKER}"),
    "birth_date": _full_match(
        r"(?:19|20)[0-9]{6}|[0-9]{3,4}(?:19|20)[0-9]{2}|.*[0-9][ ./,-]+\w+[ ./,-]+[0-9].*|.*\w \w+,? [0-9]{4}"
    ),
}
"""Tests that only confirm what a column's name already says."""
