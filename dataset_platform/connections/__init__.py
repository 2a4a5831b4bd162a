"""What every use of a connection in platform.yaml shares: resolved settings, secret redaction, retries and TLS trust.

Code for one kind of server does not belong here. Databases are in `db`, and file servers and APIs in `sources`.
"""
