"""The record as people read it, and the reports and refusals that go into it."""
