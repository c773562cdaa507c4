from distrec.training.continuing import continuing  # noqa
