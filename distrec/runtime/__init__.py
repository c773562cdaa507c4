"""Where work runs: in this process, or on Ray. This is the only package that imports Ray."""
