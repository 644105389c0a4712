"""Measuring lists on a shop's own log."""
