"""Marks a submission against the instructor's solution, one question at a time. It runs in the submission's process.

drafts, mending, splicing   the code as text; a typo put right; one question among the solution's other parts
key                         the solution, loaded once
makers, staging, watching   the inputs of a stored call; one run of it; forbidden calls and chance
bundles, pairing, likeness  the same weights on both sides; whether two results are the same
taps, stages, faults        the value of every expression; the stages that are right; a loss for each slip
bouts, finish, laws         one call on both sides; what else must hold; the names of faults
work, answers               the submission, and one question's calls on it
credit, tests, practice     a question's losses: against the solution, by the instructor's tests, or in a kit
paper                       all the questions, as a report
"""
