"""`busctl setup`: from a project's folder to a team that can be left alone.

Read `drafting` first. It proposes changes to the configuration files from the flags, from what
`survey` learns of the machine, and from the install and test commands that `builds` finds in the
project's files. `starting` then gets a daemon running. Last, `rehearsal` runs those commands in a
sandbox as a landing would, and `diagnosis` explains a failure.
"""
