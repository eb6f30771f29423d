"""Lets `trial tmaster` find `tests/` in a checkout. The wheel carries them as `tmaster.tests` instead."""

from twisted.trial.runner import TestLoader


def testSuite() -> object:
    return TestLoader().loadByNames(["tests"], recurse=True)
