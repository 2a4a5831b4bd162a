from datetime import date

import polars as pl
import pytest

from dataset_platform.privacy.tags.detection import columns_mentioning_personal_data, suggest_tags

IDS = [str(4000123412340000 + n) for n in range(50)]


def tags(name, values, dataset="d", **others):
    return [s.tag for s in suggest_tags(pl.DataFrame({name: values, **others}), dataset) if s.column == name]


@pytest.mark.parametrize(
    ("tag", "values"),
    [
        ("email", ["a@example.com", "Zoé <zoe@exemple.fr>", None, "n/a"]),
        ("phone", ["+33 6 12 34 56 78", "(415) 555-2671", "06 12 34 56 78", "+4915112345678"]),
        ("name", ["Marie Dupont", "Müller, Jürgen", "José García", "Xiaoming Zhang"]),
        ("address", ["12 rue de la Paix", "Hauptstraße 5", "221B Baker Street", "Calle Mayor, 3"]),
        ("postcode", ["SW1A 1AA", "K1A 0B1"]),
        ("country", ["France", "Allemagne", "España", "US"]),
        ("iban", ["DE89 3704 0044 0532 0130 00", "FR1420041010050500013M02606"]),
        ("card_number", ["4111 1111 1111 1111", "378282246310005"]),
        ("card_number", [4111111111111111, 5555555555554444]),
        ("ip_address", ["192.168.0.1", "2001:db8::1", "10.0.0.1"]),
        ("national_id", ["078-05-1120", "AB 12 34 56 C", "2 95 10 99 126 111 93", "54362315K", "RCCMNL83S18D969H"]),
        ("password", ["$2b$12$" + "a" * 53, "$argon2id$v=19$m=65536,t=3,p=4$c2FsdA$aGFzaA"]),
        ("token", ["eyJhbGciOiJub25lIn0.eyJzdWIiOiJ0ZXN0In0.", "Bearer ghp_" + "a1" * 18]),
        ("url", ["https://example.com/a", "www.example.org"]),
    ],
)
def test_values_alone_give_a_tag(tag, values):
    assert tags("x", values) == [tag]


@pytest.mark.parametrize(
    ("tag", "names", "values"),
    [
        ("email", "e_mail courriel e_mail_adresse correo_electrónico email_address", ["a@b"]),
        ("phone", "phone_number téléphone telefonnummer móvil tel2", [612345678]),
        ("name", "last_name prénom nachname apellidos customer_name nom_du_client kundenname", ["Okafor"]),
        ("address", "address_line_1 adresse straße dirección", ["Le Bourg"]),
        ("postcode", "zip code_postal plz código_postal", ["01000"]),
        ("country", "country_code pays land país", ["fr"]),
        ("ip_address", "ip_address adresse_ip", ["8.8.8.8"]),
        ("birth_date", "dob date_de_naissance geburtsdatum fecha_de_nacimiento", [date(1980, 1, 2)]),
        ("national_id", "ssn national_id numéro_de_sécurité_sociale steuer_id dni tax_id", [78051120]),
        ("passport", "passport_no passeport reisepassnummer pasaporte", ["X1234567"]),
        ("password", "password password_hash mot_de_passe kennwort contraseña", ["hunter2hunter2"]),
        ("token", "api_key access_token client_secret", ["9f8e7d6c5b4a39281706"]),
        ("birth_date", "birthday", ["2 March 1980", "02/03/80"]),
    ],
)
def test_a_name_in_any_of_four_languages_gives_a_tag_with_or_without_values(tag, names, values):
    for name in names.split():
        assert (name, tags(name, values), tags(name, [None])) == (name, [tag], [tag])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("product_name", ["Billy", "Anna Chair", "Oliver Desk", "Emma Mattress"]),
        ("file_name", ["a.csv"]),
        ("input_tokens", [12345678, 23456789]),
        ("token_type", ["authorization_code"]),
        ("password_changed_at", ["2024-01-01 10:00"]),
        ("has_passport", ["yes"]),
        ("part_no", ["123-45-6789"]),
        ("company_name", ["Robert Bosch", "Walter Knoll", "Hugo Boss"]),
        ("customer_name", ["Acme Ltd", "Bosch GmbH"]),
        ("name", ["Blue chair", "Red table"]),
        ("nombre", [3, 4]),
        ("x", IDS),
        ("x", ["1.2.3.4", "2.0.11.1"]),
        ("app_version", ["120.0.60.109"]),
        ("order_date", [date(1980, 1, 2)]),
        ("x", ["0612345678", "4155552671"]),
        ("x", ["+1234567.89", "2025-01-02 10:00:00+01:00", "12:30:45", "01.02.2025 10.30"]),
        ("x", [0.4111111111111111]),
        ("email_count", [3]),
        ("email_verified", [None]),
        ("mobile", ["yes", "no"]),
        ("mac_address", ["00:1a:2b:3c:4d:5e"]),
        ("state", ["CA", "DE", "GA", "IN"]),
        ("land", ["Bayern", "Hessen"]),
    ],
)
def test_lookalikes_get_no_tag_and_are_not_hidden(name, values):
    assert (tags(name, values), columns_mentioning_personal_data(pl.DataFrame({name: values}))) == ([], set())


def test_a_bare_name_is_judged_by_the_other_columns():
    assert tags("name", ["Ngozi Okafor"]) == tags("name", ["Acme Ltd"], email=["a@b.org"]) == []
    assert tags("name", ["Ngozi Okafor"], email=["a@b.org"]) == tags("name", ["Ngozi Okafor"], "customers") == ["name"]


def test_nested_columns_have_the_tags_of_what_is_inside():
    assert tags("x", [{"people": [{"mail": "a@b.org", "name": {"first": "Ngozi"}}], "n": 1}]) == ["email", "name"]
    assert tags("x", [{"product": {"name": "Anna"}}]) == []
    assert tags("x", pl.Series([{"surname": "Okafor"}], dtype=pl.Map(pl.String, pl.String))) == ["name"]


@pytest.mark.parametrize(
    "text",
    [
        "write to a.b@example.com.",
        "pay DE89 3704 0044 0532 0130 00 by May",
        "card 4111-1111-1111-1111 failed",
        "call +33 6 12 34 56 78 12 times",
        "Tel.06 12 34 56 78",
        "ring (415) 555-2671",
        "from 203.0.113.7.",
        "lives at 12 rue de la Paix",
    ],
)
def test_one_mention_in_free_text_is_found(text):
    rows = pl.DataFrame({"a": ["fine"] * 9 + [text], "b": [[{"c": text.encode()}]] * 10, "c": "fine"})
    assert columns_mentioning_personal_data(rows) == {"a", "b"}
