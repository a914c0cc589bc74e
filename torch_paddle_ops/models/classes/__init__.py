"""Finds where a graph depends on its number of classes, and gives it another number."""
