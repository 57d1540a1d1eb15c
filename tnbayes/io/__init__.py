"""Reading files."""

from tnbayes.io.tns import read_tns

__all__ = ["read_tns"]
