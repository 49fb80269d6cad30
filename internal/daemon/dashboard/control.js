// The cards that show who is banned, and who did what.

const maxAudit = 100;
const when = (time) => new Date(time).toLocaleString([], { hour12: false });

function showControl(bans, entries) {
  $("bans-card").hidden = !bans.length;
  fillTable($("bans"), ["Name", "ID", "Since", "Messages", "Signer"], bans.map((b) => [
    b.name, tail(b.id), when(b.time), b.purge ? "hidden" : "kept", tail(b.signer),
  ]), "Nobody is banned.");

  const details = (e) => (e.rights ? `publish: ${e.rights.publish.join(", ") || "none"}; read: ${e.rights.read.join(", ") || "none"}` : e.purge ? "purge" : "");
  $("audit-card").hidden = !entries.length;
  fillTable($("audit"), ["Time", "What", "Name", "ID", "Signer", "Details"], entries.toReversed().map((e) => [
    when(e.time), [e.type, e.type === "ban" ? "bad" : ""], e.name, tail(e.peer), tail(e.signer), details(e),
  ]), "Nothing has happened yet.");
}

async function pollControl() {
  for (; ; await pause($("main").hidden ? 100 : 2000)) {
    if ($("main").hidden) continue;
    try {
      const [{ bans }, { entries }] = await Promise.all([getJSON("v1/bans"), getJSON(`v1/audit?limit=${maxAudit}`)]);
      showControl(bans, entries);
    } catch { /* poll reports it */ }
  }
}

pollControl();
