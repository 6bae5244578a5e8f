"""The machine: its folders, processes, git and systemd."""
