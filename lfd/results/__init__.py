"""Play games in ALE, from no-op or human starts, and score them."""
