"""The thief, who knows the service only through HTTP."""
