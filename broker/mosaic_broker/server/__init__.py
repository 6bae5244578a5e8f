"""Establishes who is calling, from the kernel and the launch records alone."""
