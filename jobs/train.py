"""Train on a Ray cluster: ray job submit --working-dir . -- python jobs/train.py CONFIG [key=value ...]"""

import sys

from distrec.cli import main

if __name__ == "__main__":
    main(["train", "--on-ray", *sys.argv[1:]])
