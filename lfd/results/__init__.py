"""Score runs, and show the scores: `table.py` has a row for each game, and the rest are views."""
