"""Tables and views of SQL databases."""
