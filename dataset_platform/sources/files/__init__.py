"""Files as a source: named in a command, placed in a dropzone, or found in a connection's watched folder.

`folder.Folder` is the interface to a place that holds files. `local`, `sftp` and `object_store` implement it.
Parsing a file's content belongs in `readers`.
"""
