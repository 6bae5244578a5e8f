"""The turns of a headless run: what each is about, and the conversation that it belongs to.

A run's supervisor asks for each turn, and says when one has ended well. In between, the harness's
hook asks for mail. `agenda` chooses the task that is next and the mail that goes with it. It stores
that as the event `turn.began`, from which `briefing` writes what the agent is told and where its
clone is to be. `receipts` acknowledges the mail afterwards. The supervisor does the rest: it starts
one process of the harness for each conversation (launcher/headless.py).
"""
