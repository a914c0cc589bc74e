"""Paddle's weight files: reading them, and filling a torch module."""
