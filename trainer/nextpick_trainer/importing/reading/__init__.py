"""From a path to rows under a known header."""
