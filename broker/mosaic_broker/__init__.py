"""The daemon `mosaic-busd`, the launcher, and `busctl`."""
