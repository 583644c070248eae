"""`headcheck run`: runs a real training script for a few steps, and judges what it was seen to do.

supervising, child   the two processes; the parent needs no torch
examining            one script, from its path to its report
script, code         running the learner's text, and telling which of its lines is at work
surroundings         what is switched off around the script
watching/            turns the script's operations into a `Record` of plain values
judging/             the rules, each a function of that record
report, figures      one `Report`; `model` adds the check of the live model
hints                when `check` points here
"""
