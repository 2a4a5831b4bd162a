"""The objects of a Salesforce org."""
