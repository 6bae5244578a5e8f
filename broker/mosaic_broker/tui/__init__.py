"""`busctl watch`: the live view, a Textual client of the operator's socket.

Data flows one way. `feed` keeps a snapshot of the bus current from background threads, `rows` words
it as lines, and `app`, which is the file to read first, shows those in four panels. A key opens one
of the `dialogs`, whose text `pages` lays out. `actions` has the dialogs and calls that change
something. Each call runs in a thread, so the view never waits for the daemon.
"""
