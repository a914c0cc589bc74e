"""Exported Paddle models: read into one graph, translated to torch calls, built into a module."""
