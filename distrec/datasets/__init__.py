"""Public and made-up data sets, written as Parquet with a config that trains on them."""
