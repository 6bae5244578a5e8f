"""Makes a requirement of each issue that a writer has labelled, and tells the issue what landed.

`handlers` reads the forge at each `tracker.pollInterval`, and `following` has the rules. Anybody
may write an issue, and its author may change it at any time. So its text counts only as it was when
somebody who may write to the repository added the label, or once the human has agreed to it. Even
then agents get it in quotes, and never as the human's own words. Comments are not read at all.

Nothing here is a stored effect. Each round compares the issue with its tasks, and mends what
differs, so a crash or an outage only delays it.
"""
