"""The record: two append-only, hash-chained SQLite databases, and what is derived from them.

`ledger` is bus.sqlite, which holds all that the bus does, and `reports` is events.db. Read `store`
first, for what they share, and then `writer`, through which every change is committed. `pending`
and `search` are indexes in files of their own, which `derived` rebuilds whenever it must. `stores`
opens all four for the daemon and backs them up, and `verify` checks the chains without a daemon.
"""
