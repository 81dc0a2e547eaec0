import gc
import os
import sys


def run() -> int:
    """The `boxopt` command. Ctrl-C may come while the command line itself is still being imported."""
    # Looking for cycles among the libraries' objects, as they load and at exit, is a fifth of a short run.
    gc.set_threshold(1_000_000)
    # No command gains from BLAS's threads, which spin on the other cores as NumPy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        from boxopt.cli import main

        return main()
    except KeyboardInterrupt:
        return 130
    finally:
        gc.freeze()


if __name__ == "__main__":
    sys.exit(run())
