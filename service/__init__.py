"""The owner's embedding API, which sells an encoder's answers to accounts with keys and budgets.

`server.py` runs it, and `factory.py` assembles its parts. A request enters at `app.py`, and
`http/handler.py` takes it through `billing.py` and `scheduling/` to `engines/` and `stages/`.
"""
