"""The defences: stages that perturb answers after they are marked, to hinder a thief."""
