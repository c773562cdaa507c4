"""The two tasks behind one interface, `base.Task`, and the steps that they share."""
