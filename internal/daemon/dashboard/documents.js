// The card that shows documents. It links to none, so that none is ever opened as a page.

const maxDocuments = 200;

function showDocumentSummary(d) {
  const parts = [
    `${d.count.toLocaleString()} in the cluster, with ${bytes(d.bytes)}.`,
    `This node holds ${d.held.toLocaleString()} in ${bytes(d.held_bytes)}, caches ${bytes(d.cache_bytes)}, and has put ${bytes(d.put_bytes)} of its ${bytes(d.quota)}.`,
  ];
  if (d.short + d.lost) parts.push(`Short of copies: ${(d.short + d.lost).toLocaleString()}.`);
  $("documents-summary").textContent = parts.join(" ");
}

function showDocuments({ documents, more }) {
  const tone = (d) => (d.copies === 0 ? "bad" : d.copies < d.wanted_copies ? "warn" : "");
  const rows = documents.map((d) => [
    [d.hash, "code"], bytes(d.size), [`${d.copies} of ${d.wanted_copies}`, tone(d)], d.holders.map(nameOf).sort().join(", "),
    nameOf(d.from), d.for ? d.for.map(nameOf).sort().join(", ") : ["all", "quiet"], "in " + span((new Date(d.expires) - Date.now()) / 1000),
  ]);
  if (more) rows.push([["There are more; `muster doc ls` shows them all.", "quiet"]]);
  fillTable($("documents"), ["SHA-256", "Size", "Copies", "Holders", "From", "For", "Expires"], rows, "There are no documents.");
}

async function pollDocuments() {
  for (; ; await pause($("main").hidden ? 100 : 2000)) {
    if ($("main").hidden) continue;
    try {
      showDocumentSummary((await getJSON("v1/status")).documents);
      if (role !== "monitor") showDocuments(await getJSON(`v1/documents?limit=${maxDocuments}`));
    } catch { /* poll reports it */ }
  }
}

pollDocuments();
