"""Pure functions that give one number for each sample. The loop weights and averages them."""
