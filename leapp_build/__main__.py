import sys

from leapp_build.cli.main import main

sys.exit(main())
