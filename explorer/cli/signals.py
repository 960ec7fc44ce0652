"""Being stopped from outside, so that no temporary file and no process is left."""

import signal


def interrupt_on_signals() -> None:
    """Treat `kill` and a closed terminal like Ctrl-C."""
    stops = [signal.SIGINT, signal.SIGTERM]  # A shell starts background jobs with SIGINT ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Not under nohup.
        stops.append(signal.SIGHUP)

    def interrupt(*_: object) -> None:
        # A closing terminal sends several signals, and the later ones must not cut the tidying short.
        for stop in stops:
            signal.signal(stop, lambda *_: None)
        raise KeyboardInterrupt

    for stop in stops:
        signal.signal(stop, interrupt)
