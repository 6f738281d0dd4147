"""The verdict on a claim: its stored form, its signature and its HTML report."""
