"""The owner's annex to a report: the accounts behind a verdict's slots, and what they bought."""
