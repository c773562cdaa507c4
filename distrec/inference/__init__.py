"""Trained models: the bundle on disk, and scoring with it. Nothing here needs Ray or TorchRec."""
