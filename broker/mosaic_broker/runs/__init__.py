"""Runs: who holds each role, what it is doing, and when it is woken."""
