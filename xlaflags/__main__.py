import sys

from xlaflags.cli import main

sys.exit(main())
