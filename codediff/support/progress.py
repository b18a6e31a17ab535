"""A progress bar that leaves nothing behind, in a terminal or in a notebook."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(activity: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the number of steps done."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not console.is_terminal or console.is_jupyter)
    task = bar.add_task(activity, total=total)
    if not console.is_jupyter:
        with bar:
            yield lambda done: bar.update(task, completed=done)
        return
    # Rich's own bar for Jupyter is a widget, which a saved notebook reopens as an error. This is a plain output.
    from IPython.display import display

    output = display(bar.make_tasks_table(bar.tasks), display_id=True)

    def advance_to(done: int) -> None:
        bar.update(task, completed=done)
        output.update(bar.make_tasks_table(bar.tasks))

    try:
        yield advance_to
    finally:
        output.update({"text/plain": ""}, raw=True)
