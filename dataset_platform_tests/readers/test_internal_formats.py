"""The metadata of the platform's own files is stored data."""

from dataset_platform.readers.internal_formats import PullMetadata


def test_pull_metadata_keeps_its_stored_keys():
    stored = '{"are_records": false, "cursor_keys": ["id"], "spelled": {"1": "date"}}'
    metadata = PullMetadata(cursor_keys=["id"], text_types={1: "date"})
    assert metadata.to_json() == stored
    assert PullMetadata.from_json(stored.encode()) == metadata
