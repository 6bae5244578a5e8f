"""Carries mail beyond the socket, and exports the record.

A channel is one way to reach a role or the human: an Apprise notification, a role's delivery
command, a Discord message, or a turn in T3 Code. Read `outbound` first. It keeps a task for each
channel, which takes unacknowledged mail from the log and retries until it arrives. `channels` has
the interface and the first two kinds. `otlp` stands apart: it turns the timeline into traces.
"""
