"""Tries the likely ways to build and call a definition, until one works."""
