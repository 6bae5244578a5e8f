"""The record as people read it, and the reports that go into it.

Everything that happens is a row of `bus.sqlite`, and typed reports are rows of `events.db`
(`reports`). `timeline` reads both as one, and tells the story of a single thing. `searching` finds
text through an index that `indexing` keeps up. `configuration` records each set of files that comes
into force.
"""
