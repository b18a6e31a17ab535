"""Keeps a saved view up to date after the page is reloaded.

A reloaded page has forgotten which output a display's updates are for, but it gets its widgets back. So this
widget, which is never shown, writes each update into the output that carries the view's name.
"""

import json

import anywidget
import ipywidgets
import traitlets

from codediff.ui.panel.closing import close_with_parts


class Mirror(anywidget.AnyWidget):  # type: ignore[misc]
    _esm = """
    export default {
      async initialize({ model }) {
        const carrier = await model.widget_manager.get_model(model.get("carrier_id"));
        const copy = () => {
          const data = JSON.parse(carrier.get("value"));
          for (const { outputs } of model.widget_manager.context?.model?.cells ?? []) {
            for (let index = 0; index < (outputs?.length ?? 0); index++) {
              const output = outputs.get(index), shown = String(output.data["text/html"]);
              const isOurs = shown.startsWith(`<div class="cd-saved ${model.get("name")}`);
              if (isOurs && data["text/html"] && shown !== data["text/html"]) output.setData({ data });
            }
          }
        };
        carrier.on("change:value", copy);
        copy();
      },
    };
    """
    name = traitlets.Unicode().tag(sync=True)
    carrier_id = traitlets.Unicode().tag(sync=True)

    def __init__(self, name: str) -> None:
        # An anywidget that a busy page takes two seconds to start gets no updates, but a plain widget does.
        self._carrier = ipywidgets.Label("{}")
        super().__init__(name=name, carrier_id=self._carrier.model_id)

    def write(self, bundle: dict[str, str]) -> None:
        self._carrier.value = json.dumps(bundle)

    def close(self) -> None:
        close_with_parts(self._carrier)
        super().close()
