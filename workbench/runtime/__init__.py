"""Child processes, local servers and cached steps, for the demo, audits and experiments."""
