"""`mosaic-busd`: starts, and wires the features to the server.

`entry` reads the command line, and `serving` opens the stores and the sockets in order. `wiring`
lists the features. What cuts across them is here too: the calls of a harness's hooks (`hooks`),
what follows from a decision's answer (`outcomes`), and a change of the configuration (`reloading`).
"""
