"""`python -m headcheck`, the same as the `headcheck` command."""

import os
import sys

if __name__ == "__main__":
    # -m puts the current folder on the path, where a learner's torch.py would be imported in place of PyTorch.
    if sys.path[0] == os.getcwd():
        del sys.path[0]
    from headcheck.cli import main

    sys.exit(main())
