"""Dynamics 365 Business Central, through its standard and custom APIs."""
