"""A run's one way out to the network. It runs as tasks of the run's supervisor.

It has two jobs. As an HTTP proxy it lets a sealed run reach the allowed hosts and no others. And it
serves *routes*: `/model` and `/forge` each lead to one API, and put the real key or login in place
of the placeholder that the run holds. The model's route also counts tokens against the day's cap.

Read server.py first, and then follow a request: connections.py sorts it, policies.py permits its
host or routes.py adds its key, and upstreams.py sends it on. clients.py is HTTP towards the run,
metering.py and usage.py count, and logins.py keeps a subscription's login on the disk.
"""
