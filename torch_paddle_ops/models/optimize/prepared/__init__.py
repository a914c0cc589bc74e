"""Finds the runs of calls that take just one call from Python. See csrc/prepared."""
