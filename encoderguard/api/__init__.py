"""What the service, the arbitrator and their clients share over HTTP."""
