"""Fitting defences to an owner's model, measuring their cost, and the files that store them.

A defence changes answers so that a copy learns less from them. The two that must be fitted are
`emma` and `coverage`. The service applies them, along with those that need no fitting.
`alerts` changes no answer: it has the rules by which the service notices a theft.
"""
