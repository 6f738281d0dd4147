"""Watching each account's images for the signs of a theft, and storing the alerts.

The rules are in `encoderguard.defences.alerts`. An alert never blocks or changes an answer.
"""
