import sys


def run() -> int:
    """The `boxopt` command. Ctrl-C may come while the command line itself is still being imported."""
    try:
        from boxopt.cli import main

        return main()
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(run())
