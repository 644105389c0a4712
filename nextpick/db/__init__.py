"""Tables and queries. SQL is the truth; every cache can be lost."""
