import sys

from tal_study.cli import main

sys.exit(main())
