"""The gradient loop, which is the same in one process and in each Ray Train worker."""
