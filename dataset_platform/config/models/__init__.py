"""One module per YAML section: its pydantic model, then the rules that validate it.

To add a key:

1. Add a field with a default to the section's model. The docstring below the field is its entry in the manual and the
   JSON Schema. Never rename a field or change its default: `store/ledger/fingerprints.py` hashes them.
2. Put a rule about one value in the field's type, and a rule about one section in a `model_validator`. Put a rule that
   looks at other sections in the module's `validate_*` function, which yields the key's path and a message.
3. If it is a dataset's key, classify it in `config/fast_paths.py`. Until then, setting it turns the fast paths off.
4. Regenerate the manual's tables and example/schemas: `UPDATE_DOCS=1 pytest -k "docs_list or schemas_are_current"`.

`dataset.py`, `platform.py` and `grants.py` hold the top level of the three kinds of file.
"""
