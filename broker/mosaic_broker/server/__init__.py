"""What every feature stands on: sockets, identity, dispatch, pacing and stored effects.

A call arrives on a connection (`connections`). The kernel says which process sent it, and
`identity` places that process under a run or as the operator. The connection's `sessions.Session`
turns that into a stamp (`callers`), and `dispatch` hands the decoded request to the handler that a
feature has registered (`features`). The handler runs a rule in a transaction. If the rule calls for
work outside the store, it stores an effect (`effects`), which `effect_runner` then carries out.
Nothing here knows any feature.
"""
