"""`busctl demo`: a real daemon and real agent processes, in a temporary folder.

Read `story` first: it is the script, in which shells that hold roles type real commands. `stage`
makes the installation and those shells, and the tests use it too. `web_story` is a second script,
which leaves a team running behind the web desk.
"""
