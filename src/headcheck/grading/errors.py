"""Mistakes in what an instructor gives us. Each message names the cause and the next step."""


class GradingError(Exception):
    """Shown as it is, with no traceback."""


class AssignmentError(GradingError):
    """An assignment, or its file of cases, cannot be used."""
