"""A project's YAML files as frozen models, with every mistake located by file and line.

Start at `project.py`: `ProjectConfig` opens a project, and gives a `DatasetSpec` for each valid dataset.

- `models/` has one module per YAML section, with the section's model and its rules.
- `loader/` turns YAML text into those models.
- `access/` decides which dataset may use which other dataset or connection.

Nothing here reads a table or contacts a server.
"""
