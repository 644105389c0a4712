"""A shop's files into the store, and back out."""
