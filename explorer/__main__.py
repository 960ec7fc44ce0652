"""`python -m explorer` is the command `rewrite-explorer`."""

from explorer.cli.commands import main

if __name__ == "__main__":
    main()
