"""Carries a run's git, so that no run holds a credential and every push is judged.

The bus keeps a bare copy of each project's remote (`mirror`, `origins`). A run's git talks to that
copy through the agent socket (`serving`). A fetch first brings the copy up to date. A push is
received without moving any ref, and the gate (`gate`, `pushes`) then decides for each ref
whether it goes on to the remote, waits for an approval, or is refused.
"""
