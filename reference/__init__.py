"""Minimal transformers, written to be read: attention.py, then block.py, then gpt.py, then modern/."""
