"""Reservations of a project's files, so that two roles do not edit the same ones.

A role reserves globs, and the hook stops an edit of a file that another role has reserved. They end
with their task or their run (`reserving`). `globs` decides whether two globs can match one path.
"""
