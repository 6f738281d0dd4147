"""The demo: an owner, a thief, a bystander and an arbitrator, as real processes."""
