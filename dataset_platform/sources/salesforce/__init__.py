"""The connector for Salesforce. It runs SOQL through the REST API or Bulk API 2.0."""
