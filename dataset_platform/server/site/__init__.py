"""The site: server-rendered pages for people without a terminal.

A route parses its input, asks its `Viewer` for the dataset, calls `dataset_platform.api`, and renders a template.
`app` joins the routes, `viewer` decides who may do what, and `rendering` makes pages and redirects.
"""
