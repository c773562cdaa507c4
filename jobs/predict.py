"""Score rows on a Ray cluster: ray job submit --working-dir . -- python jobs/predict.py RUN INPUT OUTPUT"""

import sys

from distrec.cli import main

if __name__ == "__main__":
    main(["predict", "--on-ray", *sys.argv[1:]])
