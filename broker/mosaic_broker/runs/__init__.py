"""Runs: who holds each role, what it is doing, and when it is woken or started again.

A run is one launch of a command in a role. Its launcher stays beside it as its supervisor, and
tells the daemon of its start and its end (`lifecycle`). The daemon watches each supervisor's
process, and signals it to carry out an order (`orders`, `supervisors`). `wakes` brings mail to an
agent, `turns` repeats a turn that the model's API has cut short, and `restarts` follows a crash.
"""
