# yaml-language-server: $schema=../../schemas/dataset.json
name: Top customers in France
description: The ten who have spent most.
classification: gold

source:
  type: query
  sql: |
    select rank() over (order by total desc) as rank, customer_id, name, order_count, total
    from contact_orders
    where country = 'FR' and order_count > 0
    order by rank, customer_id
    limit 10

checks:
  - {column: total, min: 0}
