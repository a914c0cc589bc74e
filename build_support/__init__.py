"""Helpers of the build. They are not installed."""
