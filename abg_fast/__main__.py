import sys

from abg_fast.cli.main import main

sys.exit(main())
