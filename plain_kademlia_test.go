package muster_test

import (
	"testing"

	"github.com/ipfs/go-cid"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/multiformats/go-multihash"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

type anyRecord struct{}

func (anyRecord) Validate(string, []byte) error        { return nil }
func (anyRecord) Select(string, [][]byte) (int, error) { return 0, nil }

func TestAPlainPeersRecordsNeedAValidatorAndItsProvidersDoNot(t *testing.T) {
	t.Parallel()
	validator := dht.NamespacedValidator("app", anyRecord{})
	for _, hasValidator := range []bool{false, true} {
		a := plan(t, "a").with(open).with(func(c *muster.Config) {
			c.PlainTopics = []string{"news"}
			if hasValidator {
				c.KademliaOptions = []dht.Option{validator}
			}
		}).start()
		// Each of these reaches only the node, so what the second finds, the node has kept.
		join := func(name string) *dht.IpfsDHT {
			host := stockHost(t, name)
			kad := Must(dht.New(host, dht.Mode(dht.ModeClient), dht.ProtocolPrefix("/muster"), validator))
			t.Cleanup(func() { _ = kad.Close() })
			Check(t, host.Connect(Context(t), a.addrInfo()))
			Eventually(t, func() error { return Expect(kad.RoutingTable().Size() == 1, "%s has no route", name) })
			return kad
		}
		writer, reader := join("writer"), join("reader")
		content := cid.NewCidV1(cid.Raw, Must(multihash.Sum(nil, multihash.SHA2_256, -1)))
		Check(t, writer.Provide(Context(t), content, true))
		Eventually(t, func() error {
			providers, err := reader.FindProviders(Context(t), content)
			return Expect(len(providers) == 1, "%v, %v", providers, err)
		})

		Check(t, writer.PutValue(Context(t), "/app/key", []byte("value")))
		value, _ := reader.GetValue(Context(t), "/app/key")
		Equal(t, string(value) == "value", hasValidator)
	}
}
