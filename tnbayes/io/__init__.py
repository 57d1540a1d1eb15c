"""Saving and loading, and FROSTT's files."""

from tnbayes.io.files import load, save
from tnbayes.io.tns import read_tns

__all__ = ["load", "read_tns", "save"]
