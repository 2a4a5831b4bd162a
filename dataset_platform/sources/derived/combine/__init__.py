"""Puts datasets together without code."""
