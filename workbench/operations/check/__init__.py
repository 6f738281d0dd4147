"""Checking a suspect for a registration's mark in private, with no arbitrator and no verdict.

A `Checker` reads any number of suspects against one registration and one DATA.
"""

from workbench.operations.check.checker import Checker, CheckResult

__all__ = ["CheckResult", "Checker"]
