// Package worker is the application that the benchmark runs on each system. Each
// system has a binary of its own, so that none pays for another's memory.
package worker

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"runtime/pprof"
	"time"
)

// Size is how many processes a cluster has.
const Size = 5

// Spec is a process's one argument, as JSON.
type Spec struct {
	Index   int
	Series  int // differs for each process that a cluster has had
	Variant string
	Dir     string
	Port    int // every node's; it has the next one too
	DNS     string
	// Muster alone spreads the messages over Topics, and has Readers for each.
	Topics, Readers int
	// Synced has each publish flushed: by Muster on its own disk and those of Acks others, and by JetStream on each replica.
	Synced  bool
	Acks    int
	Profile string
}

// IP returns node i's address.
func IP(i int) string { return fmt.Sprint("127.0.0.", i+1) }

// Key returns node i's key, for the systems that must be told the IDs.
func Key(i int) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(append(make([]byte, ed25519.SeedSize-1), byte(i)))
}

// System is one node of what is measured.
type System interface {
	// Publish sends messages in order, and must not keep them.
	Publish(messages [][]byte) error
	Close()
}

// Streamer is a System with a call of its own for single messages that it does not wait for.
type Streamer interface {
	Send(message []byte) error
	// Flush waits for what Send has taken.
	Flush() error
}

// Command is one line on a worker's standard input. Each gets one Report.
type Command struct {
	Load *Load // start publishing
	Wait bool  // until that has ended
	Halt bool  // end it now
	Stop bool  // close the system, and exit
	// Phase is the one to report on. Without Full, the report has only counts.
	Phase byte
	Full  bool
}

// Main runs a worker. The system must pass each message that arrives to deliver.
func Main(start func(spec Spec, deliver func([]byte)) System) {
	var spec Spec
	Check(json.Unmarshal([]byte(os.Args[1]), &spec))
	if spec.Profile != "" {
		Check(pprof.StartCPUProfile(Must(os.Create(spec.Profile))))
		defer pprof.StopCPUProfile()
	}
	tally := &tally{self: spec.Series, born: time.Now()}
	system := start(spec, tally.deliver)
	in, out, publisher := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout), new(publisher)
	for {
		var c Command
		if in.Decode(&c) != nil {
			return
		}
		if c.Halt || c.Stop || c.Load != nil {
			publisher.halt()
		}
		switch {
		case c.Load != nil:
			publisher = publish(system, spec.Series, *c.Load)
		case c.Wait:
			publisher.wg.Wait()
		case c.Stop:
			system.Close()
		}
		report := tally.report(c.Phase, c.Full)
		report.Began, report.Sent = publisher.began, int(publisher.sent.Load())
		if c.Wait {
			report.Calls = publisher.calls
		}
		if Check(out.Encode(report)); c.Stop {
			return
		}
	}
}

// Check ends the worker on an error, and the benchmark shows it.
func Check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Must is Check for a call that returns a value.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Retry calls try until it works, for what depends on other nodes being up.
func Retry(try func() error) {
	for try() != nil {
		time.Sleep(20 * time.Millisecond)
	}
}
