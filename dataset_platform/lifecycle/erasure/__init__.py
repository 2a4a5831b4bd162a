"""Erasure: removes a person's rows from everything that the platform keeps, for good.

Start at `run.py`, which lists the steps. The user's condition is personal data, so it is never stored or logged.

- Entry points: `commands.py` (one dataset), `person.py` (all datasets, by tag) and `unblock.py`.
- Which rows match: `criteria.py`, `matcher.py`, and for unparsed text `text_search.py` and `raw_text.py`.
- Where they are: `discovery.py`, `downstream.py`, `search.py`, `file_search.py` and `person_coverage.py`.
- Removing them: `steps.py`, `copies.py`, and for sinks `sink_erasure.py`, `sink_hashes.py` and `sink_deletes.py`.
- Finishing later: `records.py`, `hashes.py` and `leftovers.py`.
"""
