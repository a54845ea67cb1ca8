import sys

from lineage_otel.cli import main

if __name__ == "__main__":
    sys.exit(main())
