import pytest

from dataset_platform.config.incremental_sql import cross_row_constructs


@pytest.mark.parametrize("literal", ["'it''s'", r"'a\'", r"'\\'", "'a\nb'", "$$'$$", "'é\t'"])
def test_quotes_and_backslashes_in_a_query_reach_duckdbs_parser_unchanged(literal):
    constructs = cross_row_constructs(f"select {literal}, -- it's a comment\n count(*) from t", frozenset(["t"]))
    assert [construct.name for construct in constructs] == ["count()"]
