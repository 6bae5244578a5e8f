"""`mosaic`, the command line of an agent.

`running` picks the verb, and `verbs` defines them all: each is one call to the daemon, and prints
words or, with `--json`, the reply. `declaring` says what a verb is, and has the one verb that loads
without the others.
"""
