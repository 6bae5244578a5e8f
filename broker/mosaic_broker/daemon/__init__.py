"""The daemon: its sockets, its connections, and the handler of each method."""
