
// Everything that comes from the node enters the page as text, never as markup.

const $ = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const clock = (time) => new Date(time).toLocaleTimeString([], { hour12: false });
const maxFeed = 200, maxRows = 500;
let names = new Map(), memberNames = new Map();
const nameOf = (id) => (id ? names.get(id) || memberNames.get(id) || "…" + id.slice(-6) : "");

const tail = (id) => ["…" + id.slice(-8), "code"];

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function span(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "m"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return Math.max(0, Math.round(seconds / size)) + unit;
}
const ago = (time) => (time ? span((Date.now() - new Date(time)) / 1000) + " ago" : "");

function bytes(n) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${(n / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

// fillTable changes only the cells that differ, so that a selection survives. A
// cell is a text, or a text and a class.
function fillTable(table, headings, rows, empty) {
  if (!table.tHead) {
    table.createTHead().insertRow().append(...headings.map((h) => Object.assign(element("th", h), { scope: "col" })));
    table.createTBody();
  }
  if (rows.length > maxRows) rows = [...rows.slice(0, maxRows), [[`and ${rows.length - maxRows} more`, "quiet"]]];
  if (!rows.length) rows = [[[empty, "quiet"]]];
  const body = table.tBodies[0];
  while (body.rows.length > rows.length) body.deleteRow(-1);
  rows.forEach((cells, i) => {
    const row = body.rows[i] ?? body.insertRow();
    headings.forEach((_, j) => {
      const cell = row.cells[j] ?? row.insertCell(), [text, className = ""] = [cells[j] ?? ""].flat();
      if (cell.textContent !== String(text)) cell.textContent = cell.title = text;
      cell.className = className;
    });
  });
}

function addToFeed(feed, ...parts) {
  const item = element("li");
  item.append(...parts);
  feed.prepend(item);
  while (feed.children.length > maxFeed) feed.lastChild.remove();
}

// The API is below the page. A proxy may serve the page at /muster, with no final slash,
// and a relative URL would then leave that prefix.
const apiRoot = location.origin + location.pathname.replace(/\/*$/, "/");

// showRole hides what the token has no right to, so that nothing on the page ends in a 403.
let role = "full";
function showRole(name) {
  if (name === role) return;
  role = name;
  $("talk-card").hidden = $("values-card").hidden = $("documents-list").hidden = role === "monitor";
  $("publish").hidden = $("message-label").hidden = role !== "full";
  $("talk-title").textContent = role === "full" ? "Publish and watch" : "Watch";
}

async function api(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(apiRoot + path, { ...options, headers: token ? { Authorization: "Bearer " + token } : {} });
  if (response.headers.has("Muster-Role")) showRole(response.headers.get("Muster-Role"));
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw Object.assign(new Error(body.error?.message ?? response.statusText), { status: response.status });
}

const getJSON = async (path) => (await api(path, { signal: AbortSignal.timeout(5000) })).json();

// chunks yields the JSON lines of a stream, as many at a time as have arrived.
async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    yield lines.slice(-maxFeed).map((line) => JSON.parse(line));
  }
}

let before = { at: 0, topics: new Map() };

function showTopics(topics) {
  const now = performance.now();
  const rate = (t, field) => {
    const old = before.topics.get(t.name);
    return old ? Math.max(0, Math.round(((t[field] - old[field]) * 1000) / (now - before.at))).toLocaleString() : "";
  };
  fillTable($("topics"), ["Topic", "Sent/s", "Received/s", "Lag", "Gaps", "Followers", "Log"], topics.map((t) => [
    t.name + (t.plain ? " (plain)" : ""), rate(t, "published"), rate(t, "received"),
    [t.lag.toLocaleString(), t.lag ? "warn" : ""], [t.gaps, t.gaps ? "warn" : ""], t.followers.length, bytes(t.log_bytes),
  ]), "No topic is followed.");
  if (topics.map((t) => t.name).join() !== [...before.topics.keys()].join()) {
    $("topic-names").replaceChildren(...topics.map((t) => new Option(t.name)));
  }
  before = { at: now, topics: new Map(topics.map((t) => [t.name, t])) };
}

function showWarnings(warnings) {
  const list = $("warnings"), shape = JSON.stringify(warnings);
  if (list.shape === shape) return;
  list.shape = shape;
  $("warnings-card").hidden = !warnings.length;
  list.replaceChildren(...warnings.map((w) => {
    const item = element("li");
    item.append(element("strong", w.code, w.fault ? "bad" : "warn"), element("span", w.message), element("p", "Fix: " + w.fix, "quiet"));
    return item;
  }));
}

function showState(text, tone) {
  if ($("state").textContent !== text) Object.assign($("state"), { textContent: text, className: "badge " + tone });
}

function show(status, peers) {
  names = new Map([status, ...peers].map((n) => [n.id, n.name]));
  document.title = `${status.name} · Muster`;
  $("name").textContent = status.name;
  const identity = `cluster ${status.cluster} · ${status.version} · ${status.id}` + (role === "full" ? "" : ` · ${role} token`);
  if ($("identity").textContent !== identity) $("identity").textContent = identity;
  showState(status.ready ? "ready" : "not ready: " + status.not_ready, status.ready ? "good" : "warn");
  showWarnings(status.warnings);
  showTopics(status.topics);

  const cluster = survey(status, peers), { text, tone } = verdict(cluster, status.full_mesh);
  Object.assign($("verdict"), { textContent: text, className: tone });
  drawPicture($("picture"), cluster);

  fillTable($("peers"), ["Name", "State", "Since", "Path", "Transport", "Round trip", "Version", "Via", "ID"], peers.map((p) => [
    p.name, [p.state, p.state], ago(p.since), p.path, p.transport, p.rtt_ns ? (p.rtt_ns / 1e6).toFixed(2) + " ms" : "",
    p.plain ? "plain peer" : p.version, [p.via, "code"], tail(p.id),
  ]), "No peer is known.");
  fillTable($("seeds"), ["Seed", "Address", "State", "Node", "Dials", "Next try", "Problem"], status.seeds.flatMap((s) => [
    ...(s.error ? [[[s.seed, "code"], "", ["unresolved", "bad"], "", "", "", s.error]] : []),
    ...s.addresses.map((a, i) => [
      [i ? "" : s.seed, "code"], [a.address, "code"], [a.state, a.state], nameOf(a.peer), a.attempts,
      a.next_try ? "in " + span((new Date(a.next_try) - Date.now()) / 1000) : "", a.error,
    ]),
  ]), "This node has no seeds.");
  fillTable($("addresses"), ["Node", "Address", "Scope", "Source", "Worked", "Failed"], peers.flatMap((p) => p.addresses.map((a, i) => [
    i ? "" : label(p), [a.address, a.address === p.via ? "code good" : "code"], a.scope, a.source, ago(a.last_success), ago(a.last_failure),
  ])), "It is empty.");
}

function logIn() {
  $("login-error").textContent = sessionStorage.getItem("token") ? "The node did not accept that token." : "";
  showState("locked", "warn");
  $("main").hidden = true;
  $("login").hidden = false;
  $("token").focus();
  return new Promise((resolve) => {
    $("login").onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem("token", $("token").value.replace(/[^ -~]/g, "").trim());
      $("token").value = "";
      resolve();
    };
  });
}

async function poll() {
  for (;;) {
    try {
      const [status, { peers }] = await Promise.all([getJSON("v1/status"), getJSON("v1/peers")]);
      $("login").hidden = true;
      $("main").hidden = false;
      show(status, peers);
    } catch (error) {
      if (error.status === 401) {
        await logIn();
        continue;
      }
      showState("the node does not answer; this is what it last said", "bad");
    }
    await pause(1000);
  }
}

async function followEvents() {
  for (; ; await pause(1000)) {
    if ($("main").hidden) continue;
    try {
      const response = await api("v1/events?from=oldest");
      $("events").replaceChildren();
      for await (const events of chunks(response)) {
        for (const e of events) {
          if (e.type === "heartbeat") continue;
          const about = e.member ? `${e.member.name || nameOf(e.peer)} (${e.member.state})` : e.message ?? e.name ?? nameOf(e.peer);
          addToFeed($("events"), element("time", clock(e.time), "quiet"), element("strong", e.type, e.type), element("span", about));
        }
      }
    } catch { /* poll reports it */ }
  }
}

let watching = null;
const topicPath = (topic) => "v1/topics/" + encodeURIComponent(topic);
const say = (text, tone = "quiet") => Object.assign($("talk-result"), { textContent: text, className: tone });

function stopWatching() {
  watching?.abort();
  watching = null;
  $("watch").textContent = "Watch";
}

// watch resolves once the subscription is live, and reads on behind.
function watch(topic) {
  stopWatching();
  const { signal } = (watching = Object.assign(new AbortController(), { topic }));
  $("watch").textContent = "Stop";
  $("messages").replaceChildren();
  return new Promise(async (live) => {
    for (let cursor = ""; !signal.aborted; await pause(1000)) {
      try {
        const response = await api(`${topicPath(topic)}?encoding=text&from=now&after=${cursor}`, { signal });
        cursor = response.headers.get("Muster-Cursor");
        live();
        for await (const lines of chunks(response)) {
          for (const m of lines) {
            if (m.type === "error") throw Object.assign(new Error(m.error.message), { status: 409 });
            cursor = m.cursor ?? cursor;
            if (m.type === "gap") addToFeed($("messages"), element("strong", "gap", "warn"), element("span", m.last ? `${m.first} to ${m.last} from ${nameOf(m.from)}` : "older messages"));
            if (m.type === "message") addToFeed($("messages"), element("time", clock(m.time), "quiet"), element("strong", nameOf(m.from) + (m.late ? " (late)" : "")), element("span", (m.text ?? "base64: " + m.data).slice(0, 2000), "code"));
          }
        }
      } catch (error) {
        live();
        if (error.status >= 400 && error.status < 500) {
          say(error.message, "bad");
          stopWatching();
        }
      }
    }
  });
}

$("watch").onclick = () => {
  if (watching) stopWatching();
  else if ($("topic").reportValidity()) {
    say(`Watching ${$("topic").value.trim()} from now.`);
    watch($("topic").value.trim());
  }
};

$("talk").onsubmit = async (event) => {
  event.preventDefault();
  const topic = $("topic").value.trim();
  if (watching?.topic !== topic) await watch(topic);
  if (role !== "full") return;
  try {
    const receipt = await (await api(topicPath(topic), { method: "POST", body: $("message").value })).json();
    say(`Published to ${topic} as number ${receipt.seq}.`);
    $("message").value = "";
  } catch (error) {
    say(error.message, "bad");
  }
};

poll();
followEvents();
