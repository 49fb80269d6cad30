package directory

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster/muster/internal/directory/record"
)

// origin is where a record came from, which decides who is told of it.
type origin struct {
	session *session // nil for this node's own writes, and for the disk
	// quiet records come in bulk. Neighbours get one summary, and not a stamp for each.
	quiet bool
	disk  bool
}

// wants reports whether a record with this stamp would win its slot.
func (d *Directory) wants(stamp record.Stamp) bool {
	if !stamp.Slot.Kind().Known() {
		return false
	}
	held := d.table.Get(stamp.Slot)
	return held == nil || stamp.Beats(held.Stamp)
}

// write signs a record that beats the one in its slot, and merges it.
func (d *Directory) write(key string, content record.Content) error {
	var last record.Version
	if held := d.table.Get(record.SlotOf(content.Kind(), key)); held != nil {
		last = held.Version
	}
	version, err := last.Next(d.now())
	if err != nil {
		return err
	}
	r, err := d.signer.Sign(key, version, content)
	if err != nil {
		return err
	}
	d.put(r, origin{})
	return nil
}

// writeOrReport is write for the background, where there is no caller to tell.
func (d *Directory) writeOrReport(key string, content record.Content) {
	if err := d.write(key, content); err != nil {
		d.cfg.OnTrouble(TroubleRecord, fmt.Sprintf("this node cannot write a record of the directory: %v", err))
	}
}

// merge takes in a record from a peer or from the disk, if it wins and its kind admits it.
func (d *Directory) merge(r *record.Record, from origin) {
	if !d.wants(r.Stamp) {
		return
	}
	if from.session != nil && !d.permits(r, from.session.peer) {
		from.session.refuse(r)
		return
	}
	var admitted bool
	switch r.Slot.Kind() {
	case record.KindMember:
		admitted = d.admitsMember(r)
	case record.KindLinks:
		admitted = d.admitsLinks(r)
	case record.KindValue:
		admitted = d.admitsValue(r)
	case record.KindGraves:
		admitted = d.admitsGraves(r)
	case record.KindJoin, record.KindOrder:
		admitted = d.admitsControl(r)
	case record.KindDocument:
		admitted = d.admitsDocument(r)
	}
	if admitted {
		d.put(r, from)
	}
}

// put puts a record in its slot, and sees to all that follows from that.
func (d *Directory) put(r *record.Record, from origin) {
	old := d.table.Get(r.Slot)
	d.table.Put(r)
	d.storage.replaced(old, r)
	if !from.disk {
		d.save(r)
		d.addNews(r, from)
	}
	switch r.Slot.Kind() {
	case record.KindMember:
		d.memberReplaced(old, r, from)
	case record.KindLinks:
		d.linksReplaced(r, from)
	case record.KindValue:
		d.valueReplaced(old, r)
	case record.KindGraves:
		d.gravesReplaced(old, r)
	case record.KindJoin, record.KindOrder:
		d.controlReplaced(old, r, from)
	case record.KindDocument:
		d.documentReplaced(old, r)
	}
	d.poke()
}

// drop empties a record's slot. The journal needs no entry for that, because what made
// this node drop the record is in there too, and will do the same when it is read.
func (d *Directory) drop(r *record.Record) {
	d.table.Delete(r.Slot)
	d.storage.replaced(r, nil)
}

// newest is the rule for records of which only the newest so many are kept. Every node
// applies it to the same records, so all end with the same ones.
type newest struct {
	// floor is the time of the last record that made way. Without it, two nodes could
	// hand such a record back and forth for ever.
	floor int64
}

func (n *newest) admits(r *record.Record, count, limit int) bool {
	return count < limit || r.Time > n.floor && count < 2*limit
}

// excess returns those of all the records that must make way.
func (n *newest) excess(records []*record.Record, limit int) []*record.Record {
	slices.SortFunc(records, func(a, b *record.Record) int {
		return cmp.Or(cmp.Compare(a.Time, b.Time), a.Slot.Compare(b.Slot))
	})
	oldest := records[:max(len(records)-limit, 0)]
	if len(oldest) > 0 {
		n.floor = oldest[len(oldest)-1].Time
	}
	return oldest
}
