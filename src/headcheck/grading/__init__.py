"""Assignments, scores and gradebooks. Importing this package does not import torch.

assignment, suite_file     what is asked, and the stored checks and cases
marking, feedback          a report becomes marks, and is cut to what a student may see
intake, lms, archives      a download becomes one folder per student
session, sandbox, conduct  each submission is run, contained and watched
store, overrides           results that survive a rerun
gradebook, roster, pages   what the instructor gets
starter, kit, gradescope   what is handed out
"""

from headcheck.grading.assignment import Assignment, load_assignment
from headcheck.grading.errors import AssignmentError, GradingError

__all__ = ["Assignment", "AssignmentError", "GradingError", "load_assignment"]
