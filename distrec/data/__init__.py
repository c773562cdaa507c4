"""From users' files to prepared shards, and from those to batches."""
