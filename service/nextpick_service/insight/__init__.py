"""What was recommended, what came of it, and experiments."""
