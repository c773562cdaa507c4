"""Run a sweep on a Ray cluster: ray job submit --working-dir . -- python jobs/tune.py CONFIG [key=value]"""

import sys

from distrec.cli import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])
