"""`dsp serve`: the HTTP API, and the keys and share links that open it."""
