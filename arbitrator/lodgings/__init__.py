"""Lodgings: the hashes of an owner's list of slots and accounts, which the arbitrator dates."""
