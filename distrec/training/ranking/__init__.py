"""Training for ranking: factor sweeps that alternate with gradient steps of the encoders."""
