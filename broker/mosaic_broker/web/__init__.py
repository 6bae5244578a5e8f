"""`busctl web`: the web desk, a Starlette client of the operator's socket, served on loopback.

A login only reads. Each write is a statement that a passkey signs and the daemon verifies. Read
`serving` first: it has the table of addresses, and the checks that every request passes. Each view
is given a `visits.Visit`. `pages` has the views that read, and `signing` those that enrol, log in
and sign. `logins` keeps the sessions, `site` knows the desk's address, and `changes` wakes the
pages. The browser's side starts in `static/desk.js`.
"""
