"""Assignments, scores and gradebooks. Importing this package does not import torch.

| where                               | job                                                     |
|-------------------------------------|---------------------------------------------------------|
| assignment, vocabulary, suite_file  | what is asked, and the stored checks and cases          |
| session                             | runs each submission, and makes its result              |
| intake/                             | a download becomes one folder for each student          |
| containment/                        | each submission is contained and watched                |
| marking/                            | a report becomes marks, cut to what a student may see   |
| export/                             | the gradebook, and the zips that are handed out         |
| store, overrides, files, sheets     | what survives a rerun                                   |
| kit_plugin, gradescope              | what kits and autograders start: these names must stay  |
"""

from headcheck.grading.assignment import Assignment, load_assignment
from headcheck.grading.errors import AssignmentError, GradingError

__all__ = ["Assignment", "AssignmentError", "GradingError", "load_assignment"]
