"""Turns the text of a project's files into models, and locates each mistake by file and line."""
