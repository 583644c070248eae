"""How to call: which argument is what, in which layout, and with which masks."""
