"""`audit`: every defence against every thief, through the real service."""
