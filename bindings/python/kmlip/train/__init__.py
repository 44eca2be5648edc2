"""Trains and scores a potential: one of kmlip's, or any module that is called as they are."""

from kmlip.train._evaluation import Errors, evaluate
from kmlip.train._fit import fit
from kmlip.train._reports import Report
from kmlip.train._settings import Settings

__all__ = ["Errors", "Report", "Settings", "evaluate", "fit"]
