"""Runs the interop suite against a Salt master. See ../README.md, or `--help`."""

import sys

from suites.harness.cli import main

sys.exit(main())
