"""`run_check()`, which tests an installation on the user's own devices."""
