import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dataset_platform.db.duckdb_sandbox import open_sandbox, quote_identifier, quote_literal


@pytest.mark.slow
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
@example("it's \"a\" \\ \\' \\n \n \t %s ? $1 -- /* ;")
def test_any_text_survives_quoting_as_a_value_and_as_a_name(text):
    with open_sandbox(None, "UTC", "The query") as database:
        result = database.sql(f"SELECT {quote_literal(text)} AS {quote_identifier(text)}")
        assert result.fetchall() == [(text,)]
        assert result.columns == [text]
