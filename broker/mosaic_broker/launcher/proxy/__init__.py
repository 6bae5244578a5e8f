"""A run's one way out: the proxy, and the routes that add keys. It runs in the supervisor."""
