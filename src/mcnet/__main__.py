import sys

from mcnet.cli import main

sys.exit(main())
