"""Recommend on a Ray cluster: ray job submit --working-dir . -- python jobs/recommend.py RUN OUTPUT"""

import sys

from distrec.cli import main

if __name__ == "__main__":
    main(["recommend", "--on-ray", *sys.argv[1:]])
