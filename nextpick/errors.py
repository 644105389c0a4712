"""Failures that a user can mend."""


class UserError(Exception):
    """Its message names the cause, and is shown without a traceback."""
