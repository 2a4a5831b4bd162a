"""Folders of files, here or on a server."""
