"""`headcheck assign`: a solution and a skeleton become a homework.

skeletons, choosing         a skeleton cut from the solution; which definitions are the questions
specs, shapes, guesses      a call as text; the shapes in a docstring; values for an argument, from its name
recording, drawing          the calls that the solution itself makes; the stored calls of each definition
assigning, rehearsal        all of that, into a folder; the solution marked as if a student had handed it in
"""
