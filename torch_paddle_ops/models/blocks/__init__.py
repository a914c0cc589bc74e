"""Finds which of a model's calls belong to which of its blocks, and gives each block a graph."""
