"""`lfd sweep`: a grid of runs."""
