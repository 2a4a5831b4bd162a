"""Copies an object within a bucket or container. The copy is complete on return, so the source may be deleted."""

from typing import Any

MAX_SERVER_COPY_BYTES = 5 * 10**9
MAX_SINGLE_PUT_BYTES = 8 * 2**20


def copy_object(store: Any, source: str, target: str, size: int) -> None:
    """S3 copies on the server. Azure's Copy Blob may still be pending when it answers, so it is never used."""
    from obstore.exceptions import GenericError
    from obstore.store import S3Store

    if isinstance(store, S3Store) and size < MAX_SERVER_COPY_BYTES:
        try:
            store.copy(source, target)
        except GenericError:
            store.head(source)  # some servers answer 400 for a missing source, where this raises FileNotFoundError
            raise
        return
    download = store.get(source)
    attributes = download.attributes
    content = download.bytes() if size <= MAX_SINGLE_PUT_BYTES else iter(download.stream())
    store.put(target, content, attributes=attributes, max_concurrency=4)
