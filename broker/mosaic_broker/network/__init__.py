"""The hosts that a sealed run may reach.

The proxy in a run's supervisor (`launcher.proxy`) asks the daemon for the list, and reports each
host that it refuses. That raises a decision, and an approval lasts until the human withdraws it.
"""
