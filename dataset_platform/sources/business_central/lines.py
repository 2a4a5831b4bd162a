"""Reads document lines, journal lines and payments, which the standard API lists only inside their parents."""

import re
from collections.abc import Iterator, Mapping

from dataset_platform.config.models.pulls import BusinessCentralSource
from dataset_platform.errors import SourceError
from dataset_platform.sources.business_central.client import BusinessCentralClient
from dataset_platform.sources.rest.page import Record

PARENTS = {
    "salesQuoteLines": "salesQuotes",
    "salesOrderLines": "salesOrders",
    "salesInvoiceLines": "salesInvoices",
    "salesCreditMemoLines": "salesCreditMemos",
    "purchaseOrderLines": "purchaseOrders",
    "purchaseInvoiceLines": "purchaseInvoices",
    "purchaseCreditMemoLines": "purchaseCreditMemos",
    "journalLines": "journals",
    "customerPayments": "customerPaymentJournals",
    "vendorPayments": "vendorPaymentJournals",
}
"""The parent's navigation property has the name of the lines' entity."""
_LINES_PER_PARENT = 20
"""An estimate, to keep a page of parents near source.page_size lines."""
_NAMES_ONE_PARENT = re.compile(r"(?:^|\sand\s)[\s(]*(?:documentId|journalId)\s+eq\s+[\w-]+[\s)]*(?:$|\sand\s)")


def entity_pages(
    client: BusinessCentralClient, source: BusinessCentralSource, path: str, params: Mapping[str, str]
) -> Iterator[list[Record]]:
    """The records of any entity, page by page. Lines ignore $top, so the caller must stop at its limit."""
    company_path, _, entity = path.rpartition("/")
    is_custom_api = "/" in source.api
    if entity not in PARENTS or is_custom_api or _NAMES_ONE_PARENT.search(source.filter or ""):
        return client.pages(path, params, source.page_size)
    if source.order:
        raise SourceError(f"source.order: {entity} are read through {PARENTS[entity]}, and cannot be ordered.")
    return _pages_through_parents(client, company_path, entity, params, source.page_size)


def _pages_through_parents(
    client: BusinessCentralClient, company_path: str, entity: str, params: Mapping[str, str], page_size: int
) -> Iterator[list[Record]]:
    options = ";".join(f"{name}={params[name]}" for name in ("$select", "$filter") if name in params)
    parent_params = {"$select": "id", "$expand": f"{entity}({options})"}
    if "$schemaversion" in params:
        parent_params["$schemaversion"] = params["$schemaversion"]
    for parents in client.pages(f"{company_path}/{PARENTS[entity]}", parent_params, page_size, _LINES_PER_PARENT):
        # A parent that was taken for one without lines would get its lines deleted.
        if not all(isinstance(parent.get(entity), list) for parent in parents):
            raise client.context.error(f"a record of {PARENTS[entity]} lacks its {entity}", "Try again later.")
        yield [line for parent in parents for line in parent[entity]]
        for parent in parents:
            if link := parent.get(f"{entity}@odata.nextLink"):
                yield from client.pages_from(link)
