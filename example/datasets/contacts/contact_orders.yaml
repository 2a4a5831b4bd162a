# yaml-language-server: $schema=../../schemas/dataset.json
name: Contacts with their orders
description: Each contact with the number and the total of their orders.
classification: silver

source:
  type: combine
  datasets: [contacts]
  aggregates:
    orders:
      join: [customer_id]
      columns: {order_count: count, total: {sum: amount}, last_order: {max: ordered_on}}
  scores:
    reach:
      - {when: email is not null, points: 2}
      - {when: phone is not null, points: 1}
