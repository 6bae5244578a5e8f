"""Tells which gated actions a shell command would take, without running any of it.

Before a harness runs a shell command, its hook sends the text to the daemon. Read `handlers` first,
which calls `classify` in a worker process. `parsing` reads the text as bash, and `shell` follows
it to the simple commands in it, less the `wrappers`, such as `sudo`. `programs` knows which
of those deploy, publish or write to a forge. `pushes` knows which push to a remote other than the
project's; a push to the project's own is left to the push gate, which sees what is really sent.
Each such command becomes a `Finding`, and `approvals` lets the call pass only if the role may do
them all. This catches mistakes and is no boundary, since a script can do the same things unseen.
"""
