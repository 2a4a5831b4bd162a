"""HTTP, as REST APIs, Salesforce and Business Central need it."""
