"""Assignments, scores and gradebooks. Importing this package does not import torch.

| where                               | job                                                     |
|-------------------------------------|---------------------------------------------------------|
| assignment, vocabulary, suite_file  | what is asked, and the stored checks and cases          |
| homework/                           | the same for format 2: questions, a rubric and calls    |
| setting/                            | a solution and a skeleton become a homework             |
| questions/                          | a submission is marked against that solution            |
| session                             | runs each submission, and makes its result              |
| intake/                             | a download becomes one folder for each student          |
| containment/                        | each submission is contained and watched                |
| marking/                            | a report becomes marks, cut to what a student may see   |
| export/                             | the gradebook, and the zips that are handed out         |
| store, overrides, adjustments       | what survives a rerun                                   |
| fields, files, sheets               | values, files and spreadsheets, read with care          |
| kit_plugin, gradescope              | what kits and autograders start: these names must stay  |
"""

from headcheck.grading.assignment import AnyAssignment, Assignment, load_assignment
from headcheck.grading.errors import AssignmentError, GradingError

__all__ = ["AnyAssignment", "Assignment", "AssignmentError", "GradingError", "load_assignment"]
