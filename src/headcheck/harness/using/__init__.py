"""Uses a unit in further ways: through its cache, its loss and its `generate`."""
