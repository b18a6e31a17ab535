"""Keeps a saved view up to date after the page is reloaded.

A reloaded page has forgotten which output a display's updates are for, but it gets its widgets back. So this
widget, which is never shown, writes each update into the output that carries the view's name.
"""

import anywidget
import traitlets


class Mirror(anywidget.AnyWidget):  # type: ignore[misc]
    _esm = """
    export default {
      initialize({ model }) {
        const copy = () => {
          const data = model.get("bundle");
          for (const { outputs } of model.widget_manager?.context?.model?.cells ?? []) {
            for (let index = 0; index < (outputs?.length ?? 0); index++) {
              const output = outputs.get(index), shown = String(output.data["text/html"]);
              const isOurs = shown.startsWith(`<div class="cd-saved ${model.get("name")}`);
              if (isOurs && data["text/html"] && shown !== data["text/html"]) output.setData({ data });
            }
          }
        };
        model.on("change:bundle", copy);
        copy();
      },
    };
    """
    name = traitlets.Unicode().tag(sync=True)
    bundle = traitlets.Dict().tag(sync=True)
