"""What the operators share: checks of arguments, and parts of their references."""
