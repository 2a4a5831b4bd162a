# yaml-language-server: $schema=../schemas/dataset.json
# The file's name is the dataset's id. Every key is optional: an empty file is a dataset too.
name: Orders
description: Files put in dropzones/orders/ are appended to this table.

# show_values: true         # let Dagster show rows; its log has no login and cannot be erased

# columns:                  # declare only what you care about; the rest is inferred
#   order_id: {type: long, nullable: false, unique: true}
#   amount: {type: "decimal(19,2)", description: Including tax.}

# load:
#   mode: upsert            # append by default; dsp load --help lists all modes
