"""Mode history: every version of a key, each with the time in which it was valid."""
