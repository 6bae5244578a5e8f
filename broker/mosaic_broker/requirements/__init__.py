"""Requirements: the human's own words under a name, which tasks cite.

The human writes one with a verb or in a mail, and `issues` copies one from a forge. No agent can.
`names` finds them in a mail's text. `changes` stores each version and tells the roles that it
concerns. `reading` gives them back, and words the block that the bus attaches to an assignment or a
request for a review. Dropping one also cancels its tasks, so that call is served by `tasks`.
"""
