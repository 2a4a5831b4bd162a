"""The connector for JSON APIs. It has no catalog and no types, because records are typed like those of a JSON file."""
