"""`busctl web`: the web desk, a Starlette client of the operator's socket, served on loopback.

A login only reads. Each write is a statement that a passkey signs and the daemon verifies. Read
`serving` first: it has the checks that every request passes. Each view is given a `visits.Visit`.
`signing` has the views that enrol, log in and sign. `logins` keeps the sessions, `site` knows the
desk's address, and `changes` wakes the pages. The browser's side starts in `static/desk.js`.

`addresses` lists the views that read, which are in `pages`, `planning` and `reviewing`.
`templating` fills their templates, with the help of `display`, `markdown`, `diffs` and `times`.
"""
