"""How to build: values for arguments, configs and globals, or a copy of a live model."""
