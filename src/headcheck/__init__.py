"""headcheck: a property-based test suite for hand-written transformers."""
