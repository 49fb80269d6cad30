// The card that shows the named readers. It is hidden while there are none.

const maxReaders = 200;

function retentionOf(r) {
  if (r.lost) return ["its log is gone", "bad"];
  if (r.overtaken) return [`has dropped ${r.overtaken.toLocaleString()} unread`, "bad"];
  return [`${Math.round(100 * r.retention_used)}% used`, r.retention_used >= 0.5 ? "warn" : ""];
}

function showReaders({ readers, more }) {
  $("readers-card").hidden = readers.length === 0;
  const rows = readers.map((r) => [r.name, r.topic, r.lag.toLocaleString(), retentionOf(r)]);
  if (more) rows.push([["There are more; `muster readers` shows them all.", "quiet"]]);
  fillTable($("readers"), ["Name", "Topic", "Lag", "Retention"], rows, "There are no named readers.");
}

async function pollReaders() {
  for (; ; await pause($("main").hidden ? 100 : 2000)) {
    if ($("main").hidden) continue;
    try {
      showReaders(await getJSON(`v1/readers?limit=${maxReaders}`));
    } catch { /* poll reports it */ }
  }
}

pollReaders();
