"""Assignments, scores and gradebooks. Importing this package does not import torch.

| modules                                    | job                                                      |
|--------------------------------------------|----------------------------------------------------------|
| assignment, vocabulary, suite_file         | what is asked, and the stored checks and cases           |
| choosing, marking, feedback                | a report becomes marks, cut to what a student may see    |
| intake, lms, archives                      | a download becomes one folder for each student           |
| session, proctor, sandbox                  | each submission is run and contained                     |
| ready_made, tampering, copying             | what is watched for                                      |
| store, overrides, files                    | what survives a rerun                                    |
| gradebook, roster, pages, sheets           | what the instructor gets                                 |
| starter, bundles, kit_plugin, gradescope   | what is handed out                                       |
"""

from headcheck.grading.assignment import Assignment, load_assignment
from headcheck.grading.errors import AssignmentError, GradingError

__all__ = ["Assignment", "AssignmentError", "GradingError", "load_assignment"]
