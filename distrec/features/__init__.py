"""From Arrow columns to integer codes: one encoder for training and scoring, and how it is fitted."""
