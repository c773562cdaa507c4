"""`distrec check`: a dry run of preparing, on a sample of the files."""
