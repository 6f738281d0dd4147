"""The fingerprint against thieves, and against the innocent."""
