"""Masking rules applied to blocks of rows. `loading.masking.masker_for` makes the `Masker` of a rule and a table."""
