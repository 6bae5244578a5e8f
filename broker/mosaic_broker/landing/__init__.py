"""Takes a task's work from the request for its review to one commit on the default branch.

The commit that an author offers is the *candidate*. A landing goes through these files in order:

1. `handlers` takes the request, and `candidates` checks that it is the task's own work.
2. `driver` takes it from there. `checking` merges it onto the branch in a `merge_check`, and runs
   the suites. A failure goes back to the author. Otherwise the reviewers get the evidence.
3. Once a reviewer has approved, `commits` makes the commit. A standing approval covers it, unless
   `concerns` has found something that the human must see.
4. `driver` pushes it. Where the forge protects the branch, `pull_requests` has it merged instead.
5. The task closes. `cleanup` removes the working branch, and `removals` sees whether it stays.

`lifecycle` has the stages as one table. `transitions` and `pull_transitions` have what follows from
each thing that happens. Every step is a row, so after a crash the driver goes on from the latest.
`watcher` polls for the landings that wait. An undo is a landing too.
"""
