"""A lock for what the test processes install once, and then share."""

import contextlib


@contextlib.contextmanager
def installing(home):
    """Keeps the other test processes from installing into this folder meanwhile."""
    import fcntl

    home.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{home}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
