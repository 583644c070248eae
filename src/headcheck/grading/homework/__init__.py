"""An assignment of format 2: the instructor's solution, and the questions that a student must answer.

`rubric` reads and writes its file, `bank` holds its stored cases, `causes` names what can lose points, and `model` is
the whole. None of them imports torch.
"""

from headcheck.grading.homework.model import Homework, Question

__all__ = ["Homework", "Question"]
