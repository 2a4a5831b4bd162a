"""A dataset as a read-only OData v4 service."""
