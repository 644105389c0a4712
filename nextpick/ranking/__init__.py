"""One request to one list. Knows no HTTP, SQL or Redis."""
