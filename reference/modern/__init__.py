"""Designs beyond the tiny GPT. Each file builds on the basic parts one folder up."""
