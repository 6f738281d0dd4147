"""What the arbitrator stores: its registry, the parties' uploads and the keys to suspects' APIs."""
