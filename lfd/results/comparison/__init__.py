"""`lfd compare`: the scores of several runs in one table."""
