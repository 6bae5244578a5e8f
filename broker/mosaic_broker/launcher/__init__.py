"""Starts a role's command in a sandbox, and supervises it until it ends.

`busctl launch` runs this code in a process of its own, which becomes the run's supervisor. The
daemon only hands out the plan, records the run and signals that process, so runs outlive it. Read
launch.py first. In the order of a launch:

    preparation     works out the exact command from the plan, with
      workspaces, clones        where the run works
      environment, run_files    its variables, and the files that are written for it
      egress                    what its proxy is to allow
      harnesses/                the command line of Claude Code, Codex or Pi
      confinement, sandbox      bubblewrap's arguments, with the tools that toolchains,
                                version_managers and package_managers find
    scripts         runs the project's set-up, and for a landing its suites
    supervisor      starts the command (commands, seccomp), and passes on signals
      terminal      relays the operator's terminal
      headless      gives turns to a harness that has no terminal, and keeps a transcript. It
                    reads the harness with json_lines, and calls the daemon with reporter
      proxy/        is the run's one way out to the network

A detached launch does the same inside tmux (detaching, screens), and saved_launch lets the daemon
repeat it. Two parts run inside the sandbox before the harness does: task_branch, which puts the
clone on a turn's branch, and harness_start/.
"""
