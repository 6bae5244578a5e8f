"""Decisions, and the authority that their approvals give."""
