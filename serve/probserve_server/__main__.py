"""`python -m probserve_server` is the `probserve` command."""

from probserve_server.cli.main import main

main(prog_name="probserve")
