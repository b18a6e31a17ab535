"""`python -m codediff`."""

import sys

from codediff.ui.cli.main import main

sys.exit(main())
