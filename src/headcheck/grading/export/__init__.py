"""What is written for others to use.

For the instructor: `gradebook`, its `pages`, and the `roster` to import. To hand out: `starter` and `bundles`.
"""
