# yaml-language-server: $schema=../../schemas/dataset.json
name: Shop accounts
description: The accounts of the web shop, whose ids the orders have.
source: {connection: samples, pattern: shop_accounts.jsonl}
load: {key: [customer_id], updated_at: updated_at}
