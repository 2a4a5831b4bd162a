# yaml-language-server: $schema=../../schemas/dataset.json
name: Airports
description: Fed by dropzones/airports/. Nothing is declared, so the columns and their types come from the first file.
labels: [reference]
show_values: true
