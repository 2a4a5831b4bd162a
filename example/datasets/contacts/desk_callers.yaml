# yaml-language-server: $schema=../../schemas/dataset.json
name: Help desk callers
description: Who has called the help desk. It knows phone numbers only.
source: {connection: samples, pattern: desk_callers.tsv}
columns:
  caller: {tags: [name]}
