"""From a loaded model to files: a folder that Paddle runs, or torch source."""
