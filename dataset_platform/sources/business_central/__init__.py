"""The connector for Dynamics 365 Business Central, through its standard and custom OData APIs."""
