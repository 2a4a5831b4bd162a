"""File access to the lake, which is a local folder or a bucket in S3 or Azure.

Other packages use `path.StoragePath`. It delegates to the `protocol.Storage` that `folder` and `object_store`
implement. Code that depends on the kind of storage belongs here; nothing here knows about tables.
"""
