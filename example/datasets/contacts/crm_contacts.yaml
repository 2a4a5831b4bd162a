# yaml-language-server: $schema=../../schemas/dataset.json
name: CRM contacts
description: Contacts as the sales team keeps them. Further files can be put in dropzones/crm_contacts/.
source: {connection: samples, pattern: crm_contacts.csv}
