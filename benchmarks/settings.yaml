# Overrides for the papers' models, each the best on validation rows of three or more that were tried.
# `cccc_plus` keeps its defaults, but has no counters, as no other model here has. `cccc` keeps them on kuairand.
ml-100k:
  cccc: >-
    model.dropout=0.3 sampling.max_ratio=0.1 train.l2=6e-5 train.table_learning_rate=0.08
    train.epochs=70 train.patience=20
  accm: model.dim=32 model.hidden=[64] train.l2=5e-5
  nfm: model.dim=16 model.dropout=0.4
  wide_deep: train.l2=1e-4 train.table_learning_rate=0.15
  dcn_v2: train.l2=1e-4 train.table_learning_rate=0.15
kuairand:
  cccc_plus: counters.keys=[]
  accm: model.dim=32 train.l2=2e-5
  nfm: train.optimizer=adagrad train.learning_rate=0.02
  wide_deep: train.optimizer=adagrad
