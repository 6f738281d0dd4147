"""The labels of the axes in the plots of a classifier's theft."""

COSTS = {"drop": "Points of accuracy that a customer loses", "l1": "ℓ1 change of the answers"}
"""The axis label for each field of `ClassifierCost` that is plotted."""
COPYS_ACCURACY = "The copy's accuracy, %"
