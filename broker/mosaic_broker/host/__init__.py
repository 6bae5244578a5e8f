"""What the bus needs of the Linux machine that it runs on. Nothing here knows of roles or mail.

The modules stand alone, so read the one that you need:

    places, files           the installation's folders, and files that a run may have tampered with
    processes, children     what /proc says of a process, and child processes as trio tasks
    waiting, backoff        ways to wait, and pauses that grow
    scopes, service         systemd's scopes and units; handover gives way to systemd's own busctl
    destinations            hosts and addresses, and which of them are public
    bus, spools             a client for the local daemon, and token counts that wait for it
"""
