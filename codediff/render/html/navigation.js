/* Picking a source line, and stepping through its rows. One set of listeners serves every view on the page.
   rows.py describes the markup. */
(() => {
  const VIEWS = ".cd .rows", CHANGES = ".ad, .rm, .ch";
  const all = (root, selector) => [...root.querySelectorAll(selector)];
  const tagOf = (element) => [...element.classList].find((name) => /^t\d+$/.test(name));
  const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

  /* A diff's run may come from two source lines, and then its left side stands for the left's. */
  function tagAt(run, target) {
    const side = target.closest(".pane div > tt");
    return (side?.nextElementSibling && run.dataset.left) || tagOf(run);
  }

  function make(tag, className, text = "") {
    return Object.assign(document.createElement(tag), { className, textContent: text });
  }

  /* Where an element starts within its pane. One in a closed fold is where the fold is. */
  function topOf(pane, element) {
    const shown = element.closest("details:not([open])") || element;
    return shown.getBoundingClientRect().top - pane.getBoundingClientRect().top + pane.scrollTop;
  }

  /* Neighbours make one stop, as the rows of one change do. */
  function firstOfEach(pane, elements) {
    let end = -2;
    return elements.filter((element) => {
      const top = topOf(pane, element), starts = top > end + 1 || element.closest("details:not([open])");
      end = top + element.offsetHeight;
      return starts;
    });
  }

  /* What the arrows step through: the picked line's runs; else a diff's changes, or a listing's loops. */
  function survey(pane) {
    const view = pane.closest(VIEWS), tag = view.dataset.picked, isDiff = view.matches(".diff");
    const marked = all(pane, tag ? `.${tag}` : isDiff ? (pane.querySelector(CHANGES) ? CHANGES : ".mv") : "em");
    const stops = firstOfEach(pane, marked), ticks = new Map();
    for (const element of marked) {
      const top = Math.floor((200 * topOf(pane, element)) / pane.scrollHeight) / 2;
      ticks.set(top, Math.max(ticks.get(top) || 0, (100 * element.offsetHeight) / pane.scrollHeight));
    }
    pane.nextSibling.replaceChildren(...[...ticks].map(([top, height]) => {
      const tick = make("div", "");
      tick.style.cssText = `top:${top}%;height:${height}%`;
      return tick;
    }));
    let summary = stops.length ? plural(stops.length, isDiff ? "change" : "loop") : "Click a line to follow it";
    if (tag) {
      const count = plural(Number(pane.dataset.counts.split(",")[tag.slice(1)]), pane.dataset.unit);
      summary = stops.length ? `${count} in ${plural(stops.length, "run")}` : count;
    }
    pane.tour = { stops, summary, at: -1 };
    report(pane);
  }

  function report(pane) {
    const { stops, summary, at } = pane.tour, bar = pane.parentNode.previousSibling, view = pane.closest(VIEWS);
    const tag = view.dataset.picked;
    const label = tag && (view.querySelector(`.overview .${tag}`)?.lastChild ?? all(pane, `.${tag} > small`)
      .filter((small) => tagOf(small.parentNode) === tag)
      .sort((a, b) => b.textContent.length - a.textContent.length)[0]);  /* a long view spells it out once */
    const place = at >= 0 && stops.length > 1 && `at ${at + 1}`;
    bar.lastChild.textContent = bar.lastChild.title = [summary, place, label?.textContent?.trim()].filter(Boolean).join(" · ");
    for (const button of all(bar, "button")) button.disabled = !stops.length;
  }

  function reveal(pane, element) {
    const fold = element.closest(".pane details");
    if (fold) fold.open = true;
    pane.scrollTop = topOf(pane, element) - 40;
  }

  /* From the last stop if it is still in sight, else from where the reader has scrolled to. */
  function step(pane, by) {
    const { stops, at } = pane.tour, ahead = (stop) => topOf(pane, stop) - pane.scrollTop;
    const inSight = at >= 0 && ahead(stops[at]) >= 0 && ahead(stops[at]) < pane.clientHeight;
    const passed = stops.filter((stop) => ahead(stop) < 0).length;
    pane.tour.at = ((inSight ? at + by : by > 0 ? passed : passed - 1) + stops.length) % stops.length;
    reveal(pane, stops[pane.tour.at]);
    report(pane);
  }

  function mark(view, tag, className) {
    for (const element of all(view, `.${className}`)) element.classList.remove(className);
    for (const element of tag ? all(view, `.${tag}`) : []) element.classList.add(className);
  }

  /* The clicked pane stays still; every other goes to the line. A second click lets it go. */
  function pick(view, run, target) {
    const tag = view.dataset.picked === tagAt(run, target) ? "" : tagAt(run, target);
    view.dataset.picked = tag;
    mark(view, tag, "picked");
    for (const pane of all(view, ".pane")) {
      survey(pane);
      const { stops } = pane.tour;
      if (!tag || !stops.length) continue;
      pane.tour.at = pane.contains(run) ? stops.filter((stop) => topOf(pane, stop) <= topOf(pane, run)).length - 1 : 0;
      if (!pane.contains(run)) reveal(pane, stops[0]);
      report(pane);
    }
    const index = view.querySelector(".index"), row = tag && index?.querySelector(`.${tag}`);
    if (row && !index.contains(run)) reveal(index, row);
  }

  function equip(view) {
    if (view.dataset.picked !== undefined || !view.offsetHeight) return;
    if (!view.matches(".linked") && all(view, ".pane").every((pane) => pane.scrollHeight <= pane.clientHeight)) return;
    view.dataset.picked = "";
    for (const row of all(view, ".index > [class^=t]")) row.tabIndex = 0;
    view.querySelector(".linked .index")?.before(make("div", "steps", "Click a line in any column"));
    for (const pane of all(view, ".pane")) {
      const bar = make("div", "steps"), box = make("div", "box"), strip = make("div", "strip");
      for (const [name, arrow, by] of [["Previous", "↑", -1], ["Next", "↓", 1]]) {
        const button = bar.appendChild(make("button", "", arrow));
        button.title = button.ariaLabel = name;
        button.onclick = () => step(pane, by);
      }
      bar.append(make("span", ""));
      strip.title = "Click to jump";
      strip.onclick = (event) => {
        const share = (event.clientY - strip.getBoundingClientRect().top) / strip.offsetHeight;
        pane.scrollTop = share * pane.scrollHeight - pane.clientHeight / 2;
      };
      pane.tabIndex = 0;
      pane.before(bar, box);
      box.append(pane, strip);
      survey(pane);
    }
  }

  /* A long view gives each hover text once. */
  function lendHint(view, element) {
    const same = (other) => other.textContent === element.textContent;
    element.title = all(view, `.pane ${element.localName}[title]`).find(same)?.title ?? "";
  }

  function listen(type, act) {
    window.addEventListener(type, (event) => {
      const view = event.target.closest?.(VIEWS);
      if (!view) return;
      equip(view);
      const run = event.target.closest(".pane div[class^=t], .index > [class^=t]");
      act(event, view, view.dataset.picked === undefined ? null : run);
    }, true);
  }

  if (!window.codediffListens) {
    window.codediffListens = true;
    listen("animationstart", () => {});  /* style.css starts one whenever a view appears, also within a widget */
    listen("click", (event, view, run) => {
      if (!run || !getSelection().isCollapsed) return;
      pick(view, run, event.target);
      (run.closest(".pane") ?? run).focus({ preventScroll: true });  /* so that the arrow keys come here */
    });
    listen("keydown", (event, view, run) => {
      const by = { ArrowDown: 1, ArrowUp: -1 }[event.key], pane = paneOf(view, event.target);
      if (event.shiftKey || event.ctrlKey || event.altKey || event.metaKey) return;
      if (run && event.key === "Enter") pick(view, run, event.target);
      else if (by && pane?.tour?.stops.length) step(pane, by);
      else return;
      event.preventDefault();
      event.stopPropagation();  /* or the notebook would move to another cell */
    });
    listen("toggle", (event) => event.target.closest(".pane")?.tour && resurvey(event.target.closest(".pane")));
    listen("pointerover", (event, view, run) => {
      mark(view, run && tagAt(run, event.target), "pointed");
      if (event.target.matches(".pane :is(b, i):not([title])")) lendHint(view, event.target);
    });
  }

  /* The pane that has the focus, or whose buttons have it; from the source's column, the last stage. */
  function paneOf(view, focused) {
    return focused.closest(".linked td")?.querySelector(".pane") ?? all(view, ".pane").at(-1);
  }

  function resurvey(pane) {
    const current = pane.tour.stops[pane.tour.at];
    survey(pane);
    pane.tour.at = pane.tour.stops.indexOf(current);
    report(pane);
  }

  all(document, VIEWS).forEach(equip);
})();
