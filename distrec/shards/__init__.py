"""The prepared format: shuffled shards of encoded rows, shards of pairs, and batches from them."""
