"""An environment's companies. A name is matched here and never sent, so any name is safe."""

from dataclasses import dataclass

from dataset_platform.errors import quoted
from dataset_platform.sources.business_central.client import BusinessCentralClient

COMPANIES = "companies"
_MOST_SHOWN = 20


@dataclass(frozen=True)
class Company:
    id: str
    name: str
    display_name: str


def companies_of(client: BusinessCentralClient, api: str) -> list[Company]:
    return [
        Company(str(record["id"]), str(record["name"]), str(record.get("displayName") or ""))
        for page in client.pages(f"{api}/{COMPANIES}", {})
        for record in page
    ]


def matching(companies: list[Company], wanted: str) -> list[Company]:
    """Names are unique, while a copy of a company often keeps its display name. So those count last."""
    for key in ("id", "name", "display_name"):
        for form in (str, str.casefold):
            if found := [company for company in companies if form(getattr(company, key)) == form(wanted)]:
                return found
    return []


def chosen_company(client: BusinessCentralClient, companies: list[Company], stated: str | None) -> Company:
    """The stated one, or the connection's, or the only one."""
    access = client.access
    if not companies:
        raise access.error("its application sees no company", "Check its permission sets in Business Central.")
    wanted = access.resolve_optional(access.connection.company) if stated is None else stated
    found = companies if wanted is None else matching(companies, wanted)
    if len(found) == 1:
        return found[0]
    names = [quoted(access.redact(company.name)) for company in found or companies]
    choices = ", ".join(names[:_MOST_SHOWN]) + ", …" * (len(names) > _MOST_SHOWN)
    if wanted is None:
        fix = f"State one of {choices} as source.company or {access.setting_name('company')}."
        raise access.error("it has several companies", fix)
    reason = "several companies have the display name" if found else "it has no company"
    raise access.error(f'{reason} "{wanted}"', f"Use one of {choices}.")
