"""Alerts: reports become incidents, and each subscriber is told once of each, and once of its end."""
