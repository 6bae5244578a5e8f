"""`busctl`, the command line of the operator.

`root` lists every verb under its heading in the help, and loads a verb's module only when the verb
is used. Read `declaring` first: a verb is a Click command that calls the daemon over the operator's
socket, or reads the files, and prints words or JSON through `tell`. `params` has the options and
arguments that verbs share. Each other module holds a family of verbs.
"""
