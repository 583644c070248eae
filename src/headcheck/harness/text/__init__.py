"""What the learner's text tells without being run. Comments are never read."""
