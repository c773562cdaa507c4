"""Users' files, on a disk or in a store, as Arrow tables."""
