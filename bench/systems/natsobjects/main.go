// Natsobjects moves files through NATS's object store. There is a server in each process, with
// the application as its client, and no TLS. The copies are on the first nodes.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster/muster/bench/mover"
	w "github.com/muster/muster/bench/worker"
)

const maxCopies = 2

// A put sends up to 4,000 chunks ahead, and fails if it then has to wait for 200 ms. With
// chunks of this size, and a server that buffers them all, 1 GiB never has to.
const (
	chunkSize = 512 << 10
	buffered  = 1536 << 20
)

// system has a bucket for each number of copies.
type system map[string]jetstream.ObjectStore

func main() { mover.Main(start) }

func bucketFor(copies int) string { return fmt.Sprint("copies", copies) }

func start(spec mover.Spec) mover.System {
	ip := spec.IPs[spec.Index]
	options := &server.Options{
		ServerName: fmt.Sprint("n", spec.Index), Host: ip, Port: spec.Port, NoLog: true, NoSigs: true,
		Cluster:   server.ClusterOpts{Name: "bench", Host: ip, Port: spec.Port + 1, Compression: server.CompressionOpts{Mode: server.CompressionOff}},
		JetStream: true, StoreDir: spec.Dir, StreamMaxBufferedSize: buffered, MaxPending: buffered,
	}
	for copies := spec.Index + 1; copies <= maxCopies; copies++ {
		options.Tags.Add(bucketFor(copies))
	}
	for _, other := range spec.IPs {
		options.Routes = append(options.Routes, &url.URL{Scheme: "nats", Host: fmt.Sprint(other, ":", spec.Port+1)})
	}
	node := w.Must(server.NewServer(options))
	node.Start()
	var conn *nats.Conn
	w.Retry(func() (err error) {
		conn, err = nats.Connect(node.ClientURL(), nats.IgnoreDiscoveredServers())
		return err
	})

	js, s := w.Must(jetstream.New(conn)), system{}
	for copies := 1; copies <= maxCopies; copies++ {
		name := bucketFor(copies)
		config := jetstream.ObjectStoreConfig{Bucket: name, Replicas: copies, Placement: &jetstream.Placement{Tags: []string{name}}}
		w.Retry(func() (err error) {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			if spec.Index == 0 {
				s[name], err = js.CreateObjectStore(ctx, config)
			} else {
				s[name], err = js.ObjectStore(ctx, name)
			}
			return err
		})
	}
	return s
}

func (s system) Put(file *os.File, copies int) string {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	meta := jetstream.ObjectMeta{Name: rand.Text(), Opts: &jetstream.ObjectMetaOptions{ChunkSize: chunkSize}}
	info := w.Must(s[bucketFor(copies)].Put(ctx, meta, file))
	return info.Bucket + "/" + info.Name
}

func (s system) Get(name string, out io.Writer) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	bucket, name, _ := strings.Cut(name, "/")
	// A replica may answer before it has heard of the put.
	var object jetstream.ObjectResult
	w.Retry(func() (err error) {
		object, err = s[bucket].Get(ctx, name)
		return err
	})
	defer object.Close()
	w.Must(io.Copy(out, object))
}
