"""Reads the system, role, business and project files into one checked, immutable `Config`.

Read `model` first, for what the rest of the broker sees, and then `loading`. `variables` declares
every setting, and `layers` merges them from the least specific file to the most. `roles` and
`businesses` read their kinds of file, through `files`, whose refusals name the field and the fix.
`editing` changes files, `plans` works out what a run is given, and `credentials` finds secrets.
"""
