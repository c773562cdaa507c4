"""`distrec init`: drafting a config from a sample of unknown files."""
