"""Git repositories, as both the daemon and the launcher use them.

An agent may have written any repository that the bus looks at, and git runs programs that a
repository names. So all git goes through `Git` in git.py, which switches that off. Read it first.

A `Checkout` is the operator's own working copy, whose settings name the project's remote. `Access`
is the environment in which git can reach that remote, and remotes.py takes its address and its refs
apart. A project without a remote gets a `TeamRemote`. large_files.py moves the content of Git LFS,
and working_trees.py completes a fresh working tree with that and with its submodules.
"""
