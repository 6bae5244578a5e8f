"""Discord: the human's mail as direct messages, and decisions with a button for each option.

Read `messages` first, which is the channel out. `clicks` is the way back: it checks a click, and
answers the decision as the human. `api` speaks Discord's HTTP API and its Gateway.
"""
