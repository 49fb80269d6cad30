"use strict";

// The cluster as its members see it: each connected peer reports its own links.

const label = (node) => node.name || "…" + node.id.slice(-6);

function survey(status, peers) {
  const members = peers.filter((p) => !p.plain);
  const me = { id: status.id, name: status.name, state: "me", sees: members.filter((p) => p.state === "connected").map((p) => p.id) };
  const witnesses = [me, ...members.filter((p) => p.state === "connected")];
  const seen = new Set([me.id, ...witnesses.flatMap((w) => w.sees)]);
  const byName = (a, b) => label(a).localeCompare(label(b), undefined, { numeric: true }) || a.id.localeCompare(b.id);
  // Those whom nobody sees stand together, so that a split shows as an empty arc.
  const alive = [me, ...members].filter((n) => seen.has(n.id)).sort(byName);
  const away = members.filter((n) => !seen.has(n.id)).sort(byName);

  const reports = new Map(witnesses.map((w) => [w.id, new Set(w.sees)]));
  const links = [];
  alive.forEach((a, i) => alive.slice(i + 1).forEach((b) => {
    if (reports.get(a.id)?.has(b.id) || reports.get(b.id)?.has(a.id)) links.push({ a, b });
    else if (status.full_mesh && (reports.has(a.id) || reports.has(b.id))) links.push({ a, b, missing: true });
  }));
  return { nodes: [...alive, ...away], alive, away, links };
}

function verdict({ alive, away, links }, fullMesh) {
  const count = (n, what) => `${n} ${what}${n === 1 ? "" : "s"}`;
  const missing = links.filter((l) => l.missing);
  const gone = (state) => away.filter((n) => n.state === state).length;
  const parts = [count(alive.length, "node") + " in reach"];
  if (missing.length) parts.push(`${count(missing.length, "link")} missing: ` + missing.slice(0, 3).map((l) => `${label(l.a)} – ${label(l.b)}`).join(", "));
  else if (!fullMesh) parts.push("each linked to some of the others");
  else if (alive.length > 1) parts.push("all linked");
  if (gone("failed")) parts.push(`${gone("failed")} failed or cut off`);
  if (gone("left")) parts.push(`${gone("left")} left`);
  if (gone("known")) parts.push(`${gone("known")} not in view`);
  return { text: parts.join(" · "), tone: missing.length || gone("failed") ? "bad" : away.length && fullMesh ? "warn" : "good" };
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function drawPicture(target, { nodes, links }) {
  const shape = JSON.stringify([nodes.map((n) => [n.id, n.name, n.state]), links.map((l) => [l.a.id, l.b.id, l.missing])]);
  if (target.shape === shape) return; // redrawing would drop the focus
  target.shape = shape;
  const focused = document.activeElement?.dataset?.id;

  const crowded = nodes.length > 16;
  const radius = nodes.length === 1 ? 0 : crowded ? 150 : 165;
  const size = Math.max(3, Math.min(13, 330 / nodes.length));
  const place = new Map(nodes.map((n, i) => {
    const angle = (2 * Math.PI * i) / nodes.length - Math.PI / 2;
    return [n.id, { angle, x: radius * Math.cos(angle), y: radius * Math.sin(angle) }];
  }));

  // In a crowd the sound links fade to a wash, and the missing ones stand out.
  const opacity = Math.max(0.04, Math.min(0.6, 25 / links.length));
  const lines = [...links].sort((k, l) => !!k.missing - !!l.missing).map((l) => {
    const a = place.get(l.a.id), b = place.get(l.b.id);
    const line = svg("line", { x1: a.x, y1: a.y, x2: b.x, y2: b.y, class: l.missing ? "missing" : "", "stroke-opacity": l.missing ? 1 : opacity });
    line.ends = [l.a.id, l.b.id];
    return line;
  });

  const dots = nodes.map((n) => {
    const { angle, x, y } = place.get(n.id);
    const cos = Math.cos(angle), out = size + (crowded ? 4 : 13), west = cos < -0.01;
    const most = crowded ? 9 : 12, name = [...label(n)].length > most ? [...label(n)].slice(0, most - 1).join("") + "…" : label(n);
    const state = n.state === "me" ? "this node" : n.state;
    const text = crowded
      ? svg("text", { x: west ? -out : out, transform: `rotate(${(angle * 180) / Math.PI + (west ? 180 : 0)})`, "text-anchor": west ? "end" : "start", "font-size": Math.min(11, 900 / nodes.length) }, name)
      : svg("text", { x: out * cos, y: out * Math.sin(angle), "text-anchor": Math.abs(cos) < 0.3 ? "middle" : west ? "end" : "start", "font-size": 15 }, n.state === "failed" || n.state === "left" ? `${name} ${state}` : name);
    const dot = svg("g", { class: n.state, transform: `translate(${x} ${y})`, tabindex: 0, role: "img", "aria-label": `${label(n)}: ${state}`, "data-id": n.id },
      svg("title", {}, `${label(n)}: ${state}\n${n.id}`), svg("circle", { r: size }), text);
    const light = (on) => () => lines.forEach((line) => line.classList.toggle("lit", on && line.ends.includes(n.id)));
    for (const [event, on] of [["focus", true], ["blur", false], ["mouseenter", true], ["mouseleave", false]]) dot.addEventListener(event, light(on));
    return dot;
  });
  target.replaceChildren(...lines, ...dots);
  dots.find((dot) => dot.dataset.id === focused)?.focus();
}
