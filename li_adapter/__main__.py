"""`python -m li_adapter` is `li-adapter`."""

import sys

from li_adapter.cli import main

sys.exit(main())
