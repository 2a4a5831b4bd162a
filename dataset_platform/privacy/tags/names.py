"""The tags that a column's name points to, in English, French, German and Spanish.

All functions take a name as `normalize_name` gives it.
"""

import re
import unicodedata

from dataset_platform.schema.names import column_name


def _any_word(choices: str) -> re.Pattern[str]:
    """A pattern for any of the space-separated regular expressions, as whole words. A _ in them is optional."""
    return re.compile(rf"(?<![a-z])(?:{'|'.join(choices.split()).replace('_', '_?')})(?![a-z])")


_WORDS_BY_TAG = {
    "email": _any_word("[a-z]*e_mails? e_mail_?add?ress?e? mails? mailadresse courriels? correos?"),
    "phone": _any_word(
        "(?:tele|cell|mobile|home|work)?phones?(?:number|no)? tel tlf tfno telnr fax telefax mobile? msisdn cell gsm "
        "portable [a-z]*telefon[a-z]* handy(?:nummer)? mobilnummer rufnummer movil celular"
    ),
    "address": _any_word(
        "(?:street|home|billing|shipping)?add?ress?(?:es?|line)? addr street rue (?:liefer|rechnungs|wohn|post)"
        "(?:adresse|anschrift) anschrift strasse direccion domicilio calle"
    ),
    "postcode": _any_word("post_codes? postal_codes? postal zip zip_codes? code_postal plz postleitzahl codigo_postal"),
    "country": _any_word("country countries country_code pays land laender(?:code)? landercode pais"),
    "iban": _any_word("ibans?"),
    "card_number": _any_word(
        "(?:credit|debit|payment)_card(?:number)? cc_(?:number|num|no) card_(?:number|num|no) carte_bancaire "
        "numero_(?:de_)?(?:carte|tarjeta) tarjeta_(?:de_)?credito kreditkarte(?:nnummer)? kartennummer"
    ),
    "ip_address": _any_word("ips? ipv ip_addr(?:ess)? ip_adresse remote_addr"),
    "url": _any_word("urls? uri web_site home_page site_web webseite sitio_web pagina_web"),
    "birth_date": _any_word(
        "birth_date birth_day date_of_birth birth dob born naissance ddn geburts(?:datum|tag) geb_datum geboren "
        "nacimiento cumpleanos"
    ),
}
_IDENTIFIER_WORDS_BY_TAG = {
    "national_id": _any_word(
        "ssns? social_security national_(?:id|identity|insurance|number|no) nino ni_number nhs_(?:number|no) "
        "tax_(?:id|payer_id) id_card identity_card drivers?_licen[cs]e driving_licen[cs]e nir securite_sociale secu "
        "sozialversicherung[a-z]* sv_(?:nummer|nr) steuer_id[a-z]* (?:personal)?ausweis[a-z]* ahv dni nie nif "
        "seguridad_social curp cpf bsn codice_fiscale person_nummer pesel aadhaa?r"
    ),
    "passport": _any_word("passports?(?:number|no)? passeport reisepass[a-z]* pass_(?:nummer|nr) pasaporte"),
    "password": _any_word(
        "[a-z]*passwords?(?:hash)? passwd pwd pass_phrase pass_code mot_de_passe mdp passwort kennwort contrasena"
    ),
    "token": _any_word(
        "(?:access|refresh|auth|session|api)?tokens? (?:api|access|secret|private)_keys? secrets? jwt bearer "
        "session_(?:key|cookie) jeton"
    ),
}
"""Identifiers and secrets. Their names often contain `id` or `hash`, which rule out the other tags."""
_IDENTIFIER_METADATA = _any_word(
    "count total types? kind status is has flag verified valid length score policy strength at date time expir[a-z]* "
    "changed updated required country issuer issued office pays pais typ art tipo"
)
_METADATA = _any_word(
    "ids? count total types? kind status is has flag opt optin consent verified valid sent opened bounced subject body "
    "template campaign domain provider format length score rate price cost fee amount model brand version enabled "
    "source hash at calls minutes duration typ art anzahl statut nombre_de tipo estado"
)
"""Words that show a column to be about such values without holding them, as in `email_count`."""
_EXCEPTIONS_BY_TAG = {
    "email": _any_word("date time"),
    "phone": _any_word("date time app os sales revenue users size value line"),
    "address": _any_word("e_mail mail ip ipv mac web remote memory wallet contract electronique electronica country"),
    "postcode": _any_word("file size archive address adresse"),
    "country": _any_word("area use value population"),
    "birth_date": _any_word("place city country town lieu ville pays lugar pais weight year annee ano month name nom"),
}
_PERSON_WORDS = (
    "customers? clients? contacts? persons? people employees? staff users? members? patients? students? owners? "
    "authors? managers? recipients? senders? buyers? guests? drivers? passengers? holders? card_holder applicants? "
    "subscribers? personnes? salaries? employes? utilisateurs? titulaire destinataire kunden? mitarbeiter personen "
    "ansprechpartner inhaber empfa?e?nger benutzer kontakte? clientes? personas? empleados? usuarios? contactos? "
    "pacientes? titular"
)
_PERSON = _any_word(_PERSON_WORDS)
_PERSON_NAME = _any_word(
    "(?:first|last|middle|given|family|maiden|sur|fore|nick|birth|f|l)_names? name_(?:first|last|given|family) "
    "prenoms? nom_de_(?:famille|naissance|jeune_fille) (?:vor|nach|familien|geburts|zu)namen? apellidos? "
    f"(?:primer|segundo)_nombre (?:{'|'.join(_PERSON_WORDS.split())})_(?:full_)?name "
    f"(?:name|nom|nombre)_(?:of_|du_|de_|del_|des_)?(?:{'|'.join(_PERSON_WORDS.split())})"
)
_GENERIC_NAME = re.compile(
    r"first|last|(?:full_?|display_?)?names?|nom(?:_complet)?|nombre(?:_completo)?|vollstandiger_name"
)
_THING = _any_word(
    "products? items? articles? files? company companies brands? shops? stores? city cities towns? places? streets? "
    "schools? airports? stations? teams? titles? models? category projects? hosts? business organi[sz]ations? "
    "produits? fichiers? societes? entreprises? villes? marque produkt[a-z]* artikel[a-z]* datei[a-z]* firm[ae][a-z]* "
    "stadt ort productos? archivos? empresas? ciudad marca"
)
_CODE = _any_word("ids? sku ref reference serial ean gtin imei siret tracking order invoice part")
_REGION = _any_word("state province region canton language lang locale etat langue sprache estado idioma")
_VERSION = _any_word("[a-z]*versions? ver release build firmware revision oid section chapter")


def normalize_name(name: str) -> str:
    """The name in lower snake_case, without accents."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", column_name(name).casefold()))


def tags_for_name(name: str) -> list[str]:
    """The tags that the name points to. `email_count` is about emails but holds none, so it has no tag."""
    identifier_tags = [tag for tag, words in _IDENTIFIER_WORDS_BY_TAG.items() if words.search(name)]
    if identifier_tags:
        return [] if _IDENTIFIER_METADATA.search(name) else identifier_tags
    if _METADATA.search(name) and not re.fullmatch(r"e?_?mail_id", name):  # an "email id" is the address itself
        return []
    if _PERSON_NAME.search(name) and not refers_to_things(name):
        return ["name"]
    ruled_out = {tag for tag, words in _EXCEPTIONS_BY_TAG.items() if words.search(name)}
    return [tag for tag, words in _WORDS_BY_TAG.items() if words.search(name) and tag not in ruled_out]


def is_generic_name(name: str) -> bool:
    """Whether it is a word such as `name`, which does not say whose name the column holds."""
    return bool(_GENERIC_NAME.fullmatch(name))


def refers_to_people(name: str) -> bool:
    return bool(_PERSON.search(name)) and not refers_to_things(name)


def refers_to_things(name: str) -> bool:
    return bool(_THING.search(name))


def is_code(name: str) -> bool:
    """Whether it names an id or a reference, whose values can look like phone or card numbers."""
    return bool(_CODE.search(name))


def is_version(name: str) -> bool:
    """Whether it names a version, whose values can look like IP addresses."""
    return bool(_VERSION.search(name))


def is_region(name: str) -> bool:
    """Whether it names a state or a language, whose codes can look like those of countries."""
    return bool(_REGION.search(name))
