"""A table's ledger: which files and pulls it has loaded, and the state that must commit together with its rows.

`state` is one version of the ledger, and `ledger` reads and writes its files. Other packages only read them, and make
changes through the methods of `PendingCommit`.
"""
