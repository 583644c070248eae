"""The other half of a language model: what trains it, and what draws text from it."""
