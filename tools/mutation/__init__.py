"""The mutation proof: `python -m tools.mutation`. See docs/proof.md."""
