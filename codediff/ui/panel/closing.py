"""ipywidgets keeps every widget until it is closed, and closing one leaves its parts open."""

import ipywidgets as widgets


def close_with_parts(widget: widgets.Widget) -> None:
    parts = (
        *getattr(widget, "children", ()),
        getattr(widget, "layout", None),
        getattr(widget, "style", None),
    )
    widget.close()
    for part in parts:
        if isinstance(part, widgets.Widget):
            close_with_parts(part)
