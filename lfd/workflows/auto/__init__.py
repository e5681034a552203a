"""`lfd train auto`: train a few networks, then choose one, and how it plays."""
