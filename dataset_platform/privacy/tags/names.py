"""What a column's name says, in English, French, German and Spanish."""

import re
import unicodedata

from dataset_platform.schema.names import column_name


def _word(choices: str) -> re.Pattern[str]:
    """Finds one of the choices as whole words of a plain name. A _ in a choice is optional."""
    return re.compile(rf"(?<![a-z])(?:{'|'.join(choices.split()).replace('_', '_?')})(?![a-z])")


_SAYS = {
    "email": _word("[a-z]*e_mails? e_mail_?add?ress?e? mails? mailadresse courriels? correos?"),
    "phone": _word(
        "(?:tele|cell|mobile|home|work)?phones?(?:number|no)? tel tlf tfno telnr fax telefax mobile? msisdn cell gsm "
        "portable [a-z]*telefon[a-z]* handy(?:nummer)? mobilnummer rufnummer movil celular"
    ),
    "address": _word(
        "(?:street|home|billing|shipping)?add?ress?(?:es?|line)? addr street rue (?:liefer|rechnungs|wohn|post)"
        "(?:adresse|anschrift) anschrift strasse direccion domicilio calle"
    ),
    "postcode": _word("post_codes? postal_codes? postal zip zip_codes? code_postal plz postleitzahl codigo_postal"),
    "country": _word("country countries country_code pays land laender(?:code)? landercode pais"),
    "iban": _word("ibans?"),
    "card_number": _word(
        "(?:credit|debit|payment)_card(?:number)? cc_(?:number|num|no) card_(?:number|num|no) carte_bancaire "
        "numero_(?:de_)?(?:carte|tarjeta) tarjeta_(?:de_)?credito kreditkarte(?:nnummer)? kartennummer"
    ),
    "ip_address": _word("ips? ipv ip_addr(?:ess)? ip_adresse remote_addr"),
    "url": _word("urls? uri web_site home_page site_web webseite sitio_web pagina_web"),
    "birth_date": _word(
        "birth_date birth_day date_of_birth birth dob born naissance ddn geburts(?:datum|tag) geb_datum geboren "
        "nacimiento cumpleanos"
    ),
}
_IDENTIFIERS_AND_SECRETS = {
    "national_id": _word(
        "ssns? social_security national_(?:id|identity|insurance|number|no) nino ni_number nhs_(?:number|no) "
        "tax_(?:id|payer_id) id_card identity_card drivers?_licen[cs]e driving_licen[cs]e nir securite_sociale secu "
        "sozialversicherung[a-z]* sv_(?:nummer|nr) steuer_id[a-z]* (?:personal)?ausweis[a-z]* ahv dni nie nif "
        "seguridad_social curp cpf bsn codice_fiscale person_nummer pesel aadhaa?r"
    ),
    "passport": _word("passports?(?:number|no)? passeport reisepass[a-z]* pass_(?:nummer|nr) pasaporte"),
    "password": _word(
        "[a-z]*passwords?(?:hash)? passwd pwd pass_phrase pass_code mot_de_passe mdp passwort kennwort contrasena"
    ),
    "token": _word(
        "(?:access|refresh|auth|session|api)?tokens? (?:api|access|secret|private)_keys? secrets? jwt bearer "
        "session_(?:key|cookie) jeton"
    ),
}
"""Their names may well have `id` or `hash`, which say of other tags that the column holds no such values."""
_ABOUT_AN_IDENTIFIER = _word(
    "count total types? kind status is has flag verified valid length score policy strength at date time expir[a-z]* "
    "changed updated required country issuer issued office pays pais typ art tipo"
)
_ABOUT_IT = _word(
    "ids? count total types? kind status is has flag opt optin consent verified valid sent opened bounced subject body "
    "template campaign domain provider format length score rate price cost fee amount model brand version enabled "
    "source hash at calls minutes duration typ art anzahl statut nombre_de tipo estado"
)
_BUT_NOT = {
    "email": _word("date time"),
    "phone": _word("date time app os sales revenue users size value line"),
    "address": _word("e_mail mail ip ipv mac web remote memory wallet contract electronique electronica country"),
    "postcode": _word("file size archive address adresse"),
    "country": _word("area use value population"),
    "birth_date": _word("place city country town lieu ville pays lugar pais weight year annee ano month name nom"),
}
_PERSON = (
    "customers? clients? contacts? persons? people employees? staff users? members? patients? students? owners? "
    "authors? managers? recipients? senders? buyers? guests? drivers? passengers? holders? card_holder applicants? "
    "subscribers? personnes? salaries? employes? utilisateurs? titulaire destinataire kunden? mitarbeiter personen "
    "ansprechpartner inhaber empfa?e?nger benutzer kontakte? clientes? personas? empleados? usuarios? contactos? "
    "pacientes? titular"
)
_IS_PERSON = _word(_PERSON)
_PERSON_NAME = _word(
    "(?:first|last|middle|given|family|maiden|sur|fore|nick|birth|f|l)_names? name_(?:first|last|given|family) "
    "prenoms? nom_de_(?:famille|naissance|jeune_fille) (?:vor|nach|familien|geburts|zu)namen? apellidos? "
    f"(?:primer|segundo)_nombre (?:{'|'.join(_PERSON.split())})_(?:full_)?name "
    f"(?:name|nom|nombre)_(?:of_|du_|de_|del_|des_)?(?:{'|'.join(_PERSON.split())})"
)
_ANY_NAME = re.compile(
    r"first|last|(?:full_?|display_?)?names?|nom(?:_complet)?|nombre(?:_completo)?|vollstandiger_name"
)
_THING = _word(
    "products? items? articles? files? company companies brands? shops? stores? city cities towns? places? streets? "
    "schools? airports? stations? teams? titles? models? category projects? hosts? business organi[sz]ations? "
    "produits? fichiers? societes? entreprises? villes? marque produkt[a-z]* artikel[a-z]* datei[a-z]* firm[ae][a-z]* "
    "stadt ort productos? archivos? empresas? ciudad marca"
)
_CODE = _word("ids? sku ref reference serial ean gtin imei siret tracking order invoice part")
_REGION = _word("state province region canton language lang locale etat langue sprache estado idioma")
_VERSION = _word("[a-z]*versions? ver release build firmware revision oid section chapter")


def normalize_name(name: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", column_name(name).casefold()))


def tags_for_name(name: str) -> list[str]:
    """The tags that a plain name points to. `email_count` is about emails, and holds none."""
    if identifiers := [tag for tag, says in _IDENTIFIERS_AND_SECRETS.items() if says.search(name)]:
        return [] if _ABOUT_AN_IDENTIFIER.search(name) else identifiers
    if _ABOUT_IT.search(name) and not re.fullmatch(r"e?_?mail_id", name):
        return []
    tags = [tag for tag, says in _SAYS.items() if says.search(name)]
    tags = [tag for tag in tags if not (tag in _BUT_NOT and _BUT_NOT[tag].search(name))]
    return ["name"] if _PERSON_NAME.search(name) and not refers_to_things(name) else tags


def is_generic_name(name: str) -> bool:
    """Whether it leaves open whose name it is."""
    return bool(_ANY_NAME.fullmatch(name))


def refers_to_people(name: str) -> bool:
    return bool(_IS_PERSON.search(name)) and not refers_to_things(name)


def refers_to_things(name: str) -> bool:
    return bool(_THING.search(name))


def is_code(name: str) -> bool:
    return bool(_CODE.search(name))


def is_version(name: str) -> bool:
    return bool(_VERSION.search(name))


def is_region(name: str) -> bool:
    """Codes of states and languages look like those of countries."""
    return bool(_REGION.search(name))
