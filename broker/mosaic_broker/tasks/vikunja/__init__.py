"""The tracker whose tasks live in a Vikunja project, where people can see and move them.

Read `tracker` first. It turns each call of the tracker interface into changes to the `project`,
where a state is a kanban bucket and `prose` keeps the bus's own fields in a description's footer.
`session` sends the requests with the acting role's own token, and `api` lists the endpoints and
their replies. `setup` is `busctl tracker setup`.
"""
