"""Applies a masking rule to rows. Masked datasets, exports, sinks and masking in place all use `masker.Masker`.

Users join on masked values across tables and over time. So the output for a value, mask and key must never change.
"""
