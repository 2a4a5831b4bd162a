# yaml-language-server: $schema=../../schemas/dataset.json
name: Master contacts
description: One record per person, from three systems, matched by email or by phone.
classification: silver

source:
  type: combine
  datasets:
    crm_contacts:
      category: prospect
      updated_at: modified
      columns: {email: mail, phone: tel, name: full_name, country: country}
    shop_accounts:
      category: customer
      updated_at: updated_at
      columns: [customer_id, email, phone, country]
    desk_callers:
      category: support
      updated_at: last_call
      columns: {phone: number, name: {from: caller, prepare: [titlecase]}}
  match_any: [email, phone]
  survive: {email: [shop_accounts, crm_contacts]}

columns:
  email: {prepare: [email]}
  phone: {prepare: [{phone: FR}]}

checks:
  - {column: email, unique: true}
  - {max_change: 50%, severity: warn}
