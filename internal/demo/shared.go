package demo

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/demo/nodeproc"
)

// This file is what the demo shows beside messages: a service, a shared value and a document.

const (
	service      = "price"
	price        = "4.50"
	valueKey     = "config/limit"
	value        = "10"
	documentSize = 8 << 20
)

// serve starts the program behind each node's service.
func (d *demo) serve() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	d.serviceURL = "http://" + listener.Addr().String()
	d.service = &http.Server{ReadHeaderTimeout: stepLimit, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, price) // the caller checks what arrives
	})}
	go func() { _ = d.service.Serve(listener) }() // it ends with Close
	return nil
}

func (d *demo) share(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	first := d.nodes[0]
	if _, err := first.API.SetValue(ctx, valueKey, []byte(value), 0); err != nil {
		return err
	}
	upload := client.Upload{Content: io.LimitReader(rand.Reader, documentSize), Size: -1}
	document, err := client.Decode[muster.Document](first.API.PutDocument(ctx, upload))
	if err != nil {
		return err
	}
	d.document = document.Hash
	d.say("\n%s sets the value %s, and puts a document of %d MiB. Every node serves %q.", first.Name, valueKey, documentSize>>20, service)
	return nil
}

// callBeside has the node after one that is down call the service, and returns who answered.
func (d *demo) callBeside(ctx context.Context, down *nodeproc.Node) (string, error) {
	caller := d.nodes[(slices.Index(d.nodes, down)+1)%size]
	var reply client.Reply
	// A call to a node that was killed a moment ago fails. This service is safe to ask again.
	err := caller.Await(ctx, func() (err error) {
		reply, err = caller.API.CallAny(ctx, client.ServiceCall{Service: service, Timeout: downFor / 4})
		return err
	})
	if err != nil {
		return "", err
	}
	members, err := caller.API.Members(ctx)
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(members, func(m muster.Member) bool { return m.ID == reply.ID })
	if i < 0 || !bytes.Equal(reply.Data, []byte(price)) {
		return "", fmt.Errorf("%s answered the call with %q", reply.ID, reply.Data)
	}
	return members[i].Name, nil
}

// checkShared has every node read the value and the document, now that all have restarted.
func (d *demo) checkShared(ctx context.Context) error {
	began := time.Now()
	for _, n := range d.nodes {
		got, err := n.API.Value(ctx, valueKey)
		if err != nil {
			return fmt.Errorf("%s: %w", n.Name, err)
		}
		if string(got.Data) != value {
			return fmt.Errorf("%s has the value %q", n.Name, got.Data)
		}
		// The client checks the bytes against the hash.
		if _, err := n.API.GetDocument(ctx, d.document, io.Discard, client.Progress{}); err != nil {
			return fmt.Errorf("%s: %w", n.Name, err)
		}
	}
	d.say("  calls           the service %q answered during each of the %d restarts", service, size)
	d.say("  shared value    %s is still %s on every node", valueKey, value)
	d.say("  document        %.12s… is whole on every node; they read it in %s", d.document, ms(time.Since(began)))
	return nil
}
