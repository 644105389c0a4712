"""Importing a log: read, check, match against the store, write."""
