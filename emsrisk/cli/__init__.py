"""The command-line interface: commands, options and terminal output."""
