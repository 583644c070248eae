"""What is meant: the kind of a definition, and whether it should hide the future."""
