"""Finds the runs of calls that the CPU can make in one call from Python. See csrc/prepared."""
