"""What the commands do, from end to end. Each is also a function of the Python interface."""
