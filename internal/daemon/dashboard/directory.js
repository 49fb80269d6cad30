// The cards that show the directory: members, the cluster's topics, and values.

const maxValues = 100;

// preview returns the start of a value as text, or says that it is none.
function preview(base64) {
  const data = Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
  try {
    return [new TextDecoder("utf-8", { fatal: true }).decode(data).slice(0, 200), "code"];
  } catch {
    return [`${bytes(data.length)} that are not text`, "quiet"];
  }
}

function showMembers(members, topics) {
  memberNames = new Map(members.map((m) => [m.id, m.name]));
  const tags = (m) => (m.old ? ["its release has none", "quiet"] : Object.entries(m.tags).map((pair) => pair.join("=")).join(", "));
  fillTable($("members"), ["Name", "State", "Since", "Tags", "Services", "Topics", "Version", "ID"], members.map((m) => [
    m.name, [m.state, m.state], ago(m.since), tags(m), m.services.join(", "), m.topics.join(", "), m.version, tail(m.id),
  ]), "There are none.");
  fillTable($("cluster-topics"), ["Topic", "Followers", "Names"], topics.map((t) => [
    t.name, t.followers.length, t.followers.slice(0, 20).map(nameOf).sort().join(", "),
  ]), "No member follows a topic.");
}

function showValues({ values, more }, empty) {
  const rows = values.map((v) => [
    [v.key, "code"], preview(v.data), nameOf(v.from), ago(v.time), v.expires ? "in " + span((new Date(v.expires) - Date.now()) / 1000) : "",
  ]);
  if (more) rows.push([["There are more; give a prefix.", "quiet"]]);
  fillTable($("values"), ["Key", "Value", "From", "Set", "Expires"], rows, empty);
}

async function refreshValues() {
  if (role === "monitor") return;
  const prefix = $("prefix").value;
  let list = { values: [] }, empty = prefix ? "No key starts so." : "There are no values.";
  try {
    list = await getJSON(`v1/values?limit=${maxValues}&prefix=${encodeURIComponent(prefix)}`);
  } catch (error) {
    // With no status, the node did not answer, and poll says that the page is out of date.
    if (!error.status) return;
    empty = error.message;
  }
  if (prefix === $("prefix").value) showValues(list, empty);
}

async function pollDirectory() {
  for (; ; await pause($("main").hidden ? 100 : 2000)) {
    if ($("main").hidden) continue;
    try {
      const [{ members }, { topics }] = await Promise.all([getJSON("v1/members"), getJSON("v1/topics")]);
      showMembers(members, topics);
    } catch { /* poll reports it */ }
    await refreshValues();
  }
}

$("prefix").oninput = refreshValues;
pollDirectory();
