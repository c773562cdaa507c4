"""What a run stores: the only owner of its paths and format versions."""
