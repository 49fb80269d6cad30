// NATS is a server in each process, routed to the other four, with the
// application as its client. Only the variant "tls" encrypts, and only between the servers,
// since Muster's application crosses no socket either. The variant "jetstream" stores one
// stream in files with three replicas, and reads it with ordered consumers.
package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	w "github.com/muster/muster/bench/worker"
)

type core struct {
	server *server.Server
	conn   *nats.Conn
}

func main() { w.Main(start) }

func start(spec w.Spec, deliver func([]byte)) w.System {
	options := &server.Options{
		ServerName: fmt.Sprint("n", spec.Index), Host: w.IP(spec.Index), Port: spec.Port, NoLog: true, NoSigs: true,
		Cluster:    server.ClusterOpts{Name: "bench", Host: w.IP(spec.Index), Port: spec.Port + 1, Compression: server.CompressionOpts{Mode: server.CompressionOff}},
		MaxPending: 1 << 30, JetStream: spec.Variant == "jetstream", StoreDir: spec.Dir,
	}
	options.SyncAlways = spec.Synced
	if spec.Variant == "tls" {
		options.Cluster.TLSConfig, options.Cluster.TLSTimeout = routeTLS(), 2
	}
	for i := range w.Size {
		options.Routes = append(options.Routes, &url.URL{Scheme: "nats", Host: fmt.Sprint(w.IP(i), ":", spec.Port+1)})
	}
	s := core{server: w.Must(server.NewServer(options))}
	s.server.Start()
	w.Retry(func() (err error) {
		s.conn, err = nats.Connect(s.server.ClientURL(), nats.IgnoreDiscoveredServers())
		return err
	})
	if options.JetStream {
		return startStream(s, deliver)
	}
	w.Check(w.Must(s.conn.Subscribe("t", func(m *nats.Msg) { deliver(m.Data) })).SetPendingLimits(-1, -1))
	return s
}

// routeTLS has every server prove one key, whose certificate it makes itself.
func routeTLS() *tls.Config {
	key := w.Key(0)
	template := &x509.Certificate{DNSNames: []string{"bench"}, NotAfter: time.Unix(1<<32, 0), SerialNumber: big.NewInt(1)}
	raw := w.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	trusted := x509.NewCertPool()
	trusted.AddCert(w.Must(x509.ParseCertificate(raw)))
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{raw}, PrivateKey: key}}, ServerName: "bench",
		RootCAs: trusted, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert, MinVersion: tls.VersionTLS13,
	}
}

func (s core) Publish(messages [][]byte) error {
	for _, m := range messages {
		if err := s.conn.Publish("t", m); err != nil {
			return err
		}
	}
	return nil
}

func (s core) Close() {
	_ = s.conn.FlushTimeout(time.Second)
	s.conn.Close()
	s.server.Shutdown()
}

type stream struct {
	core
	js    jetstream.JetStream
	ready atomic.Bool
}

func startStream(c core, deliver func([]byte)) *stream {
	s := &stream{core: c, js: w.Must(jetstream.New(c.conn, jetstream.WithPublishAsyncMaxPending(4096), jetstream.WithPublishAsyncTimeout(2*time.Second)))}
	go w.Retry(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
		defer cancel()
		stored, err := s.js.CreateStream(ctx, jetstream.StreamConfig{Name: "t", Replicas: 3, Storage: jetstream.FileStorage})
		if err != nil {
			return err
		}
		consumer, err := stored.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{})
		if err == nil {
			_, err = consumer.Consume(func(m jetstream.Msg) { deliver(m.Data()) }, jetstream.PullMaxBytes(8<<20), jetstream.PullExpiry(2*time.Second), jetstream.PullHeartbeat(500*time.Millisecond))
		}
		s.ready.Store(err == nil)
		return err
	})
	return s
}

// Send waits only while too many messages are unconfirmed. One that then fails counts as lost.
func (s *stream) Send(message []byte) error {
	_, err := s.js.PublishAsync("t", slices.Clone(message)) // the client keeps it, to send it again
	return err
}

func (s *stream) Flush() error { //nolint:unparam // it is a worker.Streamer
	<-s.js.PublishAsyncComplete()
	return nil
}

// Publish has the whole call in flight at once, and returns when all of it is stored.
func (s *stream) Publish(messages [][]byte) error {
	if !s.ready.Load() {
		return errors.New("the stream is not yet made")
	}
	var acks []jetstream.PubAckFuture
	for _, m := range messages {
		ack, err := s.js.PublishAsync("t", m)
		if err != nil {
			return err
		}
		acks = append(acks, ack)
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return err
		}
	}
	return nil
}
