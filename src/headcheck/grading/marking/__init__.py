"""A report becomes marks.

`choosing` picks the classes to grade, `marks` settles each check, and `feedback` cuts that to what a student may see.
"""
