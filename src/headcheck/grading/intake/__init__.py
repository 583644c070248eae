"""A download becomes one folder of code for each student.

`archives` lists its files, `lms` says whose each is, `resubmissions` notices two versions, and `unpacking` writes them.
"""
