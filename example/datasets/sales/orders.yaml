# yaml-language-server: $schema=../../schemas/dataset.json
name: Orders
description: One row per order. Each month brings a file, which is appended once.
owner: team:sales
labels: [sales]
show_values: true  # Dagster may show its rows: they name customers only by number

source:
  connection: samples
  pattern: "orders_*.csv"
  date_pattern: 'orders_(\d{4}-\d{2})'
  add_columns: [file_name, loaded_at]

columns:
  order_id: {type: long, nullable: false, unique: true}
  amount: {type: "decimal(19,2)", description: "In euros, including tax."}
  ordered_on: {type: date, index: true}

load:
  supersede: file_name
