"""The process that a command runs in: its tuning, its signals, its arguments and its exit status."""

import atexit
import gc
import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

from explorer.errors import ExplorerError, suggest


class Program(click.Group):
    """Anything that is no command is a model to open."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs as a program of its own, so it may tune the whole process."""
        # A command builds large graphs and keeps them to its end, so looking for garbage is mostly in vain.
        gc.set_threshold(10_000_000)
        gc.freeze()
        # Otherwise the threads of numpy's BLAS keep the other cores busy for a while after the import.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
        _interrupt_on_signals()
        statuses: list[int] = []
        atexit.register(_leave, statuses)  # It runs after those that the command adds.
        try:
            return super().__call__(*args, **kwargs)
        except SystemExit as stop:
            statuses += [stop.code] if isinstance(stop.code, int) else []
            raise

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_command = args and args[0] in (*self.commands, "-h", "--help", "--version")
        if args and not is_command and args[0].isalpha() and not Path(args[0]).exists():
            hint = suggest(args[0], self.commands, "see rewrite-explorer --help.")
            click.echo(f"There is no file or command {args[0]!r}; {hint}", err=True)
            ctx.exit(2)
        return super().parse_args(ctx, args if is_command else ["open", *args])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ExplorerError as error:
            from explorer.cli.terminal import say

            say(error, err=True)
            ctx.exit(2)
        except KeyboardInterrupt:  # click would exit with 1, which here says that outputs differ.
            click.echo("Stopped.", err=True)
            ctx.exit(130)


def _interrupt_on_signals() -> None:
    """Treat `kill` and a closed terminal like Ctrl-C, so that no temporary file and no process is left."""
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


def _leave(statuses: list[int]) -> None:
    """Python would go on to free every object, and onnx every schema, which takes a tenth of a short command."""
    for status in statuses:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
