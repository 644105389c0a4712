"""The experiments of the two papers, on a shop's own log."""
