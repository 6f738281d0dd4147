"""The console: an admin API on the service's ledger, a web page on that API, and the webhook.

It is a process of its own, which `server.py` runs, so that it can stay off the public network.
`app.py` assembles the routes, and serves the page from `static/`.
"""
