"""APIs that answer in JSON."""
