pytest_plugins = ["headcheck.plugin"]
