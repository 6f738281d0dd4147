"""The arbitrator: the third party that settles who owns an encoder.

A claim arrives at a route in `app`, is checked and recorded by `protocol`, waits in `jobs.queue`,
is run by `jobs.worker`, and becomes a signed verdict in `claims.evaluate`.
"""
