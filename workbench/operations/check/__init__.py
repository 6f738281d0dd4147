"""Checking a suspect for a registration's mark in private, with no arbitrator and no verdict.

`check_suspect` reads one suspect. A `Checker` reads many, against one registration and one DATA.
"""

from workbench.operations.check.checker import Checker, CheckResult, check_suspect

__all__ = ["CheckResult", "Checker", "check_suspect"]
