"""Finds the records that have left an incremental pull: deleted ones, and those that no longer pass its filter."""

from datetime import timedelta

import polars as pl

from dataset_platform.sources.pulls.ask import Watermark
from dataset_platform.sources.salesforce.catalog import ObjectField, SObject
from dataset_platform.sources.salesforce.reading import QueryRunner
from dataset_platform.sources.salesforce.soql import ID, IS_DELETED, SoqlQuery, at_least, literal

MODSTAMP = "SystemModstamp"
_DELETED = f"{IS_DELETED} = true"
_CLOCKS_APART = timedelta(hours=1)


def suspects(
    reader: QueryRunner, sobject: SObject, cursor: ObjectField, since: Watermark, changed: str, is_filtered: bool
) -> pl.DataFrame:
    """Id and cursor of the records that have left, unless the main query returns them.

    They must be listed before it runs. Afterwards, a record made in between would be taken for gone.
    """
    key, has_bin = sobject.fields[ID], IS_DELETED in sobject.fields
    found = [pl.DataFrame(schema={ID: pl.String, cursor.name: pl.String})]
    if is_filtered or has_bin:
        conditions = (changed,) if is_filtered else (changed, _DELETED)
        found += reader.pages(SoqlQuery(sobject, (), conditions), [key, cursor])
    if has_bin and cursor.name != MODSTAMP:  # deleting a record need not move any other cursor
        stamp = sobject.fields.get(MODSTAMP)
        lately = (at_least(stamp, since.pulled_at - _CLOCKS_APART),) if stamp else ()
        within_reach = pl.lit(literal(since.value)).alias(cursor.name)
        pages = reader.pages(SoqlQuery(sobject, (), (_DELETED, *lately)), [key])
        found += (page.with_columns(within_reach) for page in pages)
    return pl.concat(found).unique(ID, keep="first", maintain_order=True)
