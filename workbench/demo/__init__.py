"""The demo: an owner, a thief, an independent trainer and an arbitrator, as real processes."""
