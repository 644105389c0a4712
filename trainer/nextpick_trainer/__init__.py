"""Import, training, evaluation and publishing."""
