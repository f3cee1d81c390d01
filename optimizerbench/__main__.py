"""`python -m optimizerbench` is the `optimizerbench` command."""

import sys

from optimizerbench.cli import main

if __name__ == "__main__":
    sys.exit(main())
