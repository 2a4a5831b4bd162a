"""Access control between spaces: inherited sensitivity, and the grants that a dataset needs.

It works on the YAML alone. API keys and share links belong to `server/`.
"""
