"""The keyed fingerprint: what the service adds to answers, and the arbitrator looks for."""
