"""Looking at data without training on it: drafting a config, and foreseeing what a config would meet."""
