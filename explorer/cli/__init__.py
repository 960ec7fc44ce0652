"""The command line: its commands, their options, what they print, and starting JupyterLab."""
