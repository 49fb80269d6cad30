package directory

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/directory/record"
)

// maxOrderAhead is how far ahead of the cluster's time an order may be dated. Nothing could
// undo it until then.
const maxOrderAhead = time.Minute

func (d *Directory) orders() (orders []*access.Order) {
	for r := range d.table.All(record.KindOrder) {
		orders = append(orders, r.Content.(*record.Order).Order)
	}
	return orders
}

// issuedAt returns when an order of the policy's took effect.
func (d *Directory) issuedAt(order *access.Order) time.Time {
	id := order.ID()
	return d.table.Get(record.SlotOf(record.KindOrder, string(id[:]))).Content.(*record.Order).Issued
}

// nowOrLater returns the cluster's time, or t if a signer's clock was ahead of that.
func (d *Directory) nowOrLater(t time.Time) time.Time {
	return slices.MaxFunc([]time.Time{d.now(), t}, time.Time.Compare)
}

// History returns every join and every order that the node holds, in no order.
func (d *Directory) History() ([]access.Join, []*access.Order) {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	return d.joins(), d.orders()
}

// Decide signs an order with this node's key and issues it, which works where there is no
// authority. It sets the decision's time.
func (d *Directory) Decide(ctx context.Context, decision access.Decision) error {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	if d.Policy().HasAuthority() {
		return fmt.Errorf("%w: this cluster has an authority, and only its key can ban or unban; give --authority-key", ErrDenied)
	}
	if err := d.awaitLoaded(ctx); err != nil {
		return err
	}
	decision.ByMember = true
	decision.Time = d.now()
	if last := d.Policy().LastOrder(decision.Peer); last != nil && !last.Time.Before(decision.Time) {
		decision.Time = last.Time.Add(1)
	}
	order, err := decision.Sign(d.cfg.Key, d.cfg.Cluster)
	if err != nil {
		return err
	}
	return d.issue(ctx, order)
}

// Issue passes on an authority's order, whose signature has been checked.
func (d *Directory) Issue(ctx context.Context, order *access.Order) error {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	if err := d.awaitLoaded(ctx); err != nil {
		return err
	}
	policy := d.Policy()
	last := policy.LastOrder(order.Peer)
	switch {
	case !policy.HasAuthority():
		return fmt.Errorf("%w: this node has no authority, so a ban takes no key; leave the key out, or give every node --authority %s", ErrDenied, order.Signer)
	case !policy.Obeys(order):
		return fmt.Errorf("%w: the key %s is not an authority of this node; sign with the key of %s", ErrDenied, order.Signer, policy.Authorities[0])
	case order.Time.Sub(d.now()) > maxOrderAhead:
		return fmt.Errorf("%w: the order is dated %s ahead of the cluster's time; set the signer's clock", ErrDenied, order.Time.Sub(d.now()).Round(time.Second))
	case last != nil && policy.Obeys(last) && order.Compare(last) < 0:
		return fmt.Errorf("%w: a later order about that peer stands, from %s; sign a new one, and check the signer's clock", ErrDenied, last.Time.UTC().Format(time.RFC3339))
	}
	return d.issue(ctx, order)
}

// issue puts an order into effect, and waits until it is on the disk.
func (d *Directory) issue(ctx context.Context, order *access.Order) error {
	if d.values.draining {
		return ErrClosed
	}
	if full := d.whyNoRoom(order); full != "" {
		return fmt.Errorf("%w: %s", ErrDenied, full)
	}
	if err := d.writeControl(&record.Order{Order: order, Issued: d.nowOrLater(order.Time)}); err != nil {
		return err
	}
	if standing := d.refreshPolicy().LastOrder(order.Peer); standing == nil || standing.Compare(order) != 0 {
		return fmt.Errorf("%w: this node is itself banned, so its orders do not count", ErrDenied)
	}
	return d.awaitSaved(ctx)
}

// whyNoRoom returns "" if there is room for another order.
func (d *Directory) whyNoRoom(order *access.Order) string {
	limits := d.cfg.Limits
	switch {
	case order.ByMember && d.control.ordersBy[order.Signer] >= limits.MemberOrders:
		return fmt.Sprintf("%s has signed %d bans and unbans, which is the most for one member", order.Signer, limits.MemberOrders)
	case order.ByMember && d.table.Count(record.KindOrder) >= limits.Orders/2:
		// The rest is kept for an authority, which is the way out of a flood of orders.
		return fmt.Sprintf("the cluster has %d bans and unbans, and only an authority can add more", limits.Orders/2)
	case d.table.Count(record.KindOrder) >= limits.Orders:
		return fmt.Sprintf("the cluster has %d bans and unbans, and can have no more", limits.Orders)
	}
	return ""
}
