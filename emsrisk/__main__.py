"""The entry point of `python -m emsrisk`."""

from emsrisk.cli.app import main

main()
