import sys

from mempool._cli import main

sys.exit(main())
