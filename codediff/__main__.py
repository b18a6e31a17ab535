"""`python -m codediff`."""

import sys

from codediff.ui.cli import main

sys.exit(main())
