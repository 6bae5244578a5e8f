"""The API of the forge that hosts a project: pull requests, checks, reviews and issues.

Read `interface` and `model` first: they are all that the rest of the bus sees, and `github` and
`gitea` each fill them in. `finding` tells from a project's remote which of the two it is.
`connection` makes the requests, and keeps the token and the rate limit. `text` makes words safe to
post there. Nothing here stores anything: `landing` and `issues` decide what follows from an answer.
"""
