"""The daemon `mosaic-busd`, the launcher, and `busctl`.

There is a folder for each feature, and each may import only from those below it in
`docs/architecture.md`. Within a feature, `queries.py` has the SQL and `handlers.py` whatever waits
or does I/O. The other files are rules: plain functions of a transaction, a stamped caller and a
payload.
"""
