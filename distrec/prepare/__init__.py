"""The passes from users' files to prepared shards, one to a file. A task puts them in order."""
