// Package catalog works out from the directory's records which documents there are, who may
// get them, and who should hold a copy. Every node does that from the same records, so they
// agree with no leader. It has no clock and does no I/O. Of Muster's packages it imports
// access, chunks, record and roster.
package catalog

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/documents/chunks"
)

// Claim is one member's put. Several members may have put the same bytes, each on its own terms.
type Claim struct {
	From peer.ID
	record.Put
}

// IsFor reports whether the claim lets a member have the document.
func (c Claim) IsFor(id peer.ID, policy *access.Policy) bool {
	if id == c.From || slices.Contains(c.For, id) {
		return policy.MayBeMember(id)
	}
	return c.Everyone && policy.Unrestricted(id)
}

// Copy is what one member says that it has.
type Copy struct {
	Holder peer.ID
	record.Copy
}

// Document is a document that some member has put, and that has not expired.
type Document struct {
	chunks.Identity
	Claims []Claim // the oldest first
	Copies []Copy  // by holder
}

// Assemble returns the document that the records about one hash describe, if there is one.
// There are several only if a member has lied about the size or the manifest.
func Assemble(records []*record.Record, policy *access.Policy, now time.Time) (documents []Document) {
	find := func(id chunks.Identity) int {
		return slices.IndexFunc(documents, func(d Document) bool { return d.Identity == id })
	}
	for _, r := range records {
		says := r.Content.(*record.Document)
		if says.Put == nil || says.Put.Expires <= now.UnixNano() || policy.Purged(r.Writer) {
			continue
		}
		if find(says.Identity) < 0 {
			documents = append(documents, Document{Identity: says.Identity})
		}
		d := &documents[find(says.Identity)]
		d.Claims = append(d.Claims, Claim{From: r.Writer, Put: *says.Put})
	}
	for _, r := range records {
		says := r.Content.(*record.Document)
		if i := find(says.Identity); i >= 0 && says.Copy.State != record.NoCopy && !policy.Banned(r.Writer) {
			documents[i].Copies = append(documents[i].Copies, Copy{Holder: r.Writer, Copy: says.Copy})
		}
	}
	for _, d := range documents {
		slices.SortStableFunc(d.Claims, func(a, b Claim) int { return cmp.Compare(a.Time, b.Time) })
	}
	return documents
}

// Proven returns the document without the claims of members that never had it.
func (d Document) Proven(key chunks.Key) Document {
	d.Claims = slices.DeleteFunc(slices.Clone(d.Claims), func(c Claim) bool { return c.Proof != key.Proof(c.From) })
	return d
}

// ClaimsFor returns the claims that let a member have the document.
func (d Document) ClaimsFor(id peer.ID, policy *access.Policy) []Claim {
	return slices.DeleteFunc(slices.Clone(d.Claims), func(c Claim) bool { return !c.IsFor(id, policy) })
}

// IsFor reports whether a member may have the document.
func (d Document) IsFor(id peer.ID, policy *access.Policy) bool {
	return slices.ContainsFunc(d.Claims, func(c Claim) bool { return c.IsFor(id, policy) })
}

// ClaimOf returns a member's own claim.
func (d Document) ClaimOf(id peer.ID) (Claim, bool) {
	i := slices.IndexFunc(d.Claims, func(c Claim) bool { return c.From == id })
	if i < 0 {
		return Claim{}, false
	}
	return d.Claims[i], true
}

// CopyOf returns what a member has. It is the zero Copy if that is nothing.
func (d Document) CopyOf(id peer.ID) record.Copy {
	i, found := slices.BinarySearchFunc(d.Copies, id, func(c Copy, id peer.ID) int { return cmp.Compare(c.Holder, id) })
	if !found {
		return record.Copy{}
	}
	return d.Copies[i].Copy
}

// Recipients returns the members that the claims name, or nil if the document is for everyone.
func (d Document) Recipients() (ids []peer.ID) {
	for _, c := range d.Claims {
		if c.Everyone {
			return nil
		}
		ids = append(ids, c.For...)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Holders returns the members that have a whole copy, and a right to it.
func (d Document) Holders(policy *access.Policy) (ids []peer.ID) {
	for _, each := range d.Copies {
		if each.State == record.Held && d.IsFor(each.Holder, policy) {
			ids = append(ids, each.Holder)
		}
	}
	return ids
}

// Latest returns the time of the latest of some claims, and the latest expiry.
func Latest(claims []Claim) (put, expires int64) {
	for _, c := range claims {
		put = max(put, c.Time)
		expires = max(expires, c.Expires)
	}
	return put, expires
}

// Merge returns a member's put after it has put the same bytes again. The new terms only add to
// the old, since the two may come from different programs that share the node.
func Merge(old *record.Put, next record.Put) record.Put {
	if old == nil || old.Expires <= next.Time {
		return next
	}
	if old.Copies != next.Copies {
		next.Copies = max(cmp.Or(old.Copies, DefaultCopies), cmp.Or(next.Copies, DefaultCopies))
	}
	next.Expires = max(next.Expires, old.Expires)
	next.Everyone = next.Everyone || old.Everyone
	next.For = slices.Compact(slices.Sorted(slices.Values(slices.Concat(old.For, next.For))))
	return next
}
