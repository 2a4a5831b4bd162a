"""Alerts by mail, Slack, Teams and webhook.

The open problems of `dsp status` are grouped into incidents (`reconcile`, `state`). Each subscriber (`subscriptions`)
gets one message when an incident opens and one when it ends (`content`, `sending`, `transport`). A change of the schema
causes one message. No alert holds a value of a dataset, and no failure to send one fails a load.

The site's users subscribe by themselves, and have an inbox (`inbox`). They also ask for roles (`access_requests`).
"""

SUBSCRIBERS_FILE = "_reports/alerts/subscribers.json"
"""In a table's folder: who has subscribed on the site."""
