# yaml-language-server: $schema=../../schemas/dataset.json
name: Products
description: The current price list. Each delivery replaces the last.
labels: [sales, reference]
show_values: true

source:
  connection: samples
  pattern: products.tsv
  watch: true

columns:
  sku: {unique: true, label: Stock keeping unit}
  price: {type: decimal}

load:
  mode: replace

schedule: "0 6 * * *"
