"""Tasks, their work locks and their reviews.

A task's card lives in a tracker, which is the bus's own (`tracker`) or Vikunja. Its work lock and
its reviews are always the bus's (`queue`). A change goes through three steps, because no
transaction can span a call to a tracker. `changes` and `reviews` check the request, and `intents`
stores it. `boards` then has the tracker make it. Last, `settling` records all that follows. If a
person edits a card so that the two sides disagree, `conflicts` asks which is right.
"""
