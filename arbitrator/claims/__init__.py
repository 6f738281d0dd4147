"""Evaluating a claim, from the suspect's answers to the signed verdict. Start at `evaluate`."""
