package cli

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/daemon/httpapi"
	"github.com/muster/muster/internal/daemon/setting"
	"github.com/muster/muster/internal/datadir"
)

const defaultAPI = "127.0.0.1:4080"

// options is everything that the settings of `muster run` decide.
type options struct {
	node        muster.Config
	api         string
	tokens      httpapi.Tokens
	tokenFile   string // absolute
	trustProxy  bool
	services    map[string]string
	logJSON     bool
	logLevel    slog.Level
	reportState bool

	// check sets these, but for a maxReply that is set already: a reload keeps that of the start.
	values   setting.Values
	maxReply int
}

func newOptions() *options {
	node := muster.Config{DataDir: defaultDataDir(), Tags: map[string]string{}, TopicRules: map[string]muster.TopicRule{}, MaxMessageBytes: 1 << 20}
	return &options{node: node, api: defaultAPI, services: map[string]string{}}
}

// settings lists them in the order of help and of docs/settings.md.
func (o *options) settings() setting.Set {
	c := &o.node
	rules := &ruleReader{rules: c.TopicRules, given: map[[2]string]bool{}}
	row := func(name string, kind setting.Kind, value, usage string, apply func(string) error) *setting.Setting {
		return &setting.Setting{Name: name, Kind: kind, Default: value, Usage: usage, Apply: apply}
	}
	return setting.Set{
		row("name", setting.Text, "the host name", "a label for people; the ID is what identifies a node", store(&c.Name, asIs)),
		{Name: "cluster", Kind: setting.Text, Default: "muster", KeepsQuotes: true, Usage: "nodes of different clusters never merge", Apply: store(&c.Cluster, asIs)},
		{Name: "tag", Kind: setting.List, Pairs: true, FreeText: true, Usage: "KEY=VALUE: describe this node to the others, such as role=api", Apply: o.addTag},
		row("data-dir", setting.Path, "muster in the user's state folder", "holds the key, the address book and the message logs", store(&c.DataDir, asIs)),
		row("key-file", setting.Path, "key in the data folder", "the node's key, as muster keygen writes it", store(&c.Key, discreetly(datadir.ReadKey, "muster keygen FILE"))),
		row("listen", setting.List, ":4001", "host:port for QUIC and TCP, or a multiaddr", collect(&c.Listen, asIs)),
		row("advertise", setting.List, "", "further names or addresses of this node; or an interface or CIDR, to announce only those", collect(&c.Advertise, asIs)),
		row("seed", setting.List, "", "where to look for the cluster: host[:port], ID@host, srv://name or a multiaddr", collect(&c.Seeds, asIs)),
		row("trust", setting.List, "", "enter only through a seed with one of these IDs", collect(&c.Trust, parseID)),
		row("secret-file", setting.Path, "", "admit those who hold a secret in this file, one a line", store(&c.Secrets, discreetly(readSecrets, secretMaker))),
		row("allow", setting.List, "", "admit these IDs, with or without a secret", collect(&c.Allow, parseID)),
		row("open", setting.Switch, "", "admit anyone", store(&c.Open, setting.ParseSwitch)),
		row("invite-file", setting.Path, "", "join with the invite in this file, which brings the cluster's name, seeds and authority", store(&c.Invite, readInviteFile)),
		row("authority", setting.List, "", "the IDs of the keys whose invites and bans count, beside that of the invite", collect(&c.Authorities, parseAuthority)),
		row("topic", setting.List, "", "follow these topics from the start; a name with * follows each topic of the cluster that matches", collect(&c.Topics, asIs)),
		row("retain-for", setting.Duration, "1h", "how long each topic's messages are kept for catch-up", store(&c.RetainFor, setting.ParseDuration)),
		row("retain-bytes", setting.Size, "256MiB", "how much of each topic is kept for catch-up", store(&c.RetainBytes, setting.ParseSize)),
		row("gap-after", setting.Duration, "15s", "how long to wait for an absent member that may hold a missing message", store(&c.GapAfter, setting.ParseDuration)),
		{Name: "topic-rule", Kind: setting.List, Groups: true, Usage: "PATTERN:KEY=VALUE: settings for some topics, such as results:retain-for=30d", Apply: rules.add, Fill: rules.fill},
		row("max-disk-bytes", setting.Size, "", "a cap on the whole data folder; cached documents give way first, and then the largest logs", store(&c.MaxDiskBytes, setting.ParseSize)),
		row("document-quota", setting.Size, "32GiB", "the most that one member may have put as documents", store(&c.DocumentQuota, setting.ParseSize)),
		row("max-message-bytes", setting.Size, "1MiB", "the largest message, request or reply; up to 16MiB", store(&c.MaxMessageBytes, parseSmallSize)),
		{Name: "service", Kind: setting.List, Pairs: true, Usage: "NAME=URL: answer requests for NAME by posting them to URL", Apply: o.addService},
		row("plain-topic", setting.List, "", "carry these topics as bare GossipSub, for other libp2p programs", collect(&c.PlainTopics, asIs)),
		row("plain-max-message-bytes", setting.Size, "max-message-bytes", "the largest message to publish to a plain topic; keep it below the other programs' limit", store(&c.PlainMaxMessageBytes, parseSmallSize)),
		row("plain-message-id", setting.Text, "go", "how GossipSub tells messages apart: go, rust or sha256", collect(&c.GossipSubOptions, parseMessageID)),
		row("kademlia-protocol", setting.Text, "/muster/kad/1.0.0", "Kademlia's protocol ID, to match an existing network", collect(&c.KademliaOptions, parseKademlia)),
		row("identify-protocol-version", setting.Text, "", "the protocol version to give in libp2p's identify, for a network that checks it", collect(&c.HostOptions, parseProtocolVersion)),
		row("forget-after", setting.Duration, "72h", "drop an address, and then a peer, not reached for this long", store(&c.ForgetAfter, setting.ParseDuration)),
		row("min-peers", setting.Number, "1 with seeds, else 0", "peers needed to be ready", store(&c.MinPeers, parseMinPeers)),
		row("dns-server", setting.Text, "the system's", "host:port of the DNS server to ask", store(&c.DNSServer, asIs)),
		row("mdns", setting.Switch, "", "find members on the local network", store(&c.MDNS, setting.ParseSwitch)),
		row("relay", setting.Switch, "", "relay for members behind NAT", store(&c.Relay, setting.ParseSwitch)),
		row("transport", setting.Text, "auto", "prefer quic or tcp on every path; auto takes TCP where the round trip is short", store(&c.Transport, asIs)),
		row("api", setting.Text, defaultAPI, "host:port of the HTTP API, or off", store(&o.api, parseAPI)),
		row("api-token-file", setting.Path, "", "the API's token; callers beyond loopback need one", o.readTokenFile),
		row("api-read-token-file", setting.Path, "", "tokens that can change nothing", store(&o.tokens.Read, discreetly(readTokens, secretMaker))),
		row("api-monitor-token-file", setting.Path, "", "tokens that cannot read messages, values or documents either", store(&o.tokens.Monitor, discreetly(readTokens, secretMaker))),
		row("api-trust-proxy", setting.Switch, "", "with no token, serve what a proxy on this host forwards; the proxy must then check who calls", store(&o.trustProxy, setting.ParseSwitch)),
		row("log-format", setting.Text, "text", "text or json, on standard error", store(&o.logJSON, parseLogFormat)),
		row("log-level", setting.Text, "info", "debug, info, warn or error", store(&o.logLevel, parseLogLevel)),
		row("report-state", setting.Switch, "", "write a line of JSON when readiness or peers change, for muster swarm", store(&o.reportState, setting.ParseSwitch)),
	}
}

// settingOf names the setting behind each field that the library may refuse, or report at a reload.
var settingOf = map[string]string{
	"Name": "name", "Cluster": "cluster", "DataDir": "data-dir", "Listen": "listen", "Advertise": "advertise",
	"Seeds": "seed", "Trust": "trust", "DNSServer": "dns-server", "ForgetAfter": "forget-after",
	"Secrets": "secret-file", "Allow": "allow", "Topics": "topic", "PlainTopics": "plain-topic",
	"RetainFor": "retain-for", "RetainBytes": "retain-bytes", "MaxMessageBytes": "max-message-bytes",
	"Tags": "tag", "Handlers": "service", "GapAfter": "gap-after", "PlainMaxMessageBytes": "plain-max-message-bytes",
	"Invite": "invite-file", "Authorities": "authority", "TopicRules": "topic-rule", "MaxDiskBytes": "max-disk-bytes",
	"DocumentQuota": "document-quota", "Transport": "transport",
	"Key": "key-file", "Open": "open", "MDNS": "mdns", "Relay": "relay", "MinPeers": "min-peers",
}

// check completes the node's config, and refuses what the library would, in the words of the command line.
func (o *options) check(set setting.Set) error {
	o.values = set.Values()
	o.maxReply = cmp.Or(o.maxReply, o.node.MaxMessageBytes)
	if err := o.checkTokens(set); err != nil {
		return err
	}
	o.node.Handlers = map[string]muster.Handler{}
	for name, target := range o.services {
		o.node.Handlers[name] = forward(name, target, o.maxReply)
	}
	c := o.node
	err := c.Validate()
	bad, ok := errors.AsType[*muster.ConfigError](err)
	if !ok {
		return err
	}
	admitsNobody := len(c.Secrets)+len(c.Allow) == 0 && !c.Open && c.Invite == ""
	if admitsNobody && (bad.Field == "Secrets" || bad.Field == "Authorities") {
		// A node that has joined by invite starts without it, and the library then checks the rest.
		if kept, err := datadir.ReadPass(c.DataDir); kept != nil || err != nil {
			return err
		}
	}
	if admitsNobody && bad.Field == "Secrets" {
		return errors.New("nobody would be admitted; give --secret-file (`muster secret` prints a secret), --invite-file, --allow or --open")
	}
	return set.Get(settingOf[bad.Field]).Fault(bad.Value, bad.Err)
}

// checkTokens refuses a token that has two roles, since it would get the wider one.
func (o *options) checkTokens(set setting.Set) error {
	errShared := errors.New("one of its tokens is also in a file of tokens with more rights; give each file its own")
	sharesWith := func(tokens, wider []string) bool {
		return slices.ContainsFunc(tokens, func(token string) bool { return slices.Contains(wider, token) })
	}
	switch {
	case sharesWith(o.tokens.Read, o.tokens.Full):
		return set.Get("api-read-token-file").Fault("", errShared)
	case sharesWith(o.tokens.Monitor, slices.Concat(o.tokens.Full, o.tokens.Read)):
		return set.Get("api-monitor-token-file").Fault("", errShared)
	}
	return nil
}

func store[T any](to *T, parse func(string) (T, error)) func(string) error {
	return func(value string) (err error) {
		*to, err = parse(value)
		return err
	}
}

func collect[T any](to *[]T, parse func(string) (T, error)) func(string) error {
	return func(value string) error {
		item, err := parse(value)
		*to = append(*to, item)
		return err
	}
}

func asIs(value string) (string, error) { return value, nil }

func parseID(value string) (peer.ID, error) {
	id, err := peer.Decode(value)
	if err != nil {
		return "", errors.New("it is not a node ID; `muster id` on that node prints it")
	}
	return id, nil
}

// parseAuthority shows no value, since people give the key itself.
func parseAuthority(value string) (peer.ID, error) {
	id, err := peer.Decode(value)
	if err != nil {
		return "", setting.Privatef("give the ID of the authority's key, and not the key or its file; `muster id --key-file FILE` prints it")
	}
	return id, nil
}

func parseSmallSize(value string) (int, error) {
	n, err := setting.ParseSize(value)
	return int(min(n, 1<<31-1)), err
}

func parseMinPeers(value string) (int, error) {
	n, err := strconv.ParseUint(value, 10, 16)
	if err != nil {
		return 0, errors.New("write a whole number, 0 or more")
	} else if n == 0 {
		return -1, nil // the library takes 0 for its default
	}
	return int(n), nil
}

func parseAPI(value string) (string, error) {
	if value == "" || strings.EqualFold(value, "off") {
		return "", nil
	}
	value = strings.TrimSuffix(strings.TrimPrefix(value, "http://"), "/")
	_, port, err := net.SplitHostPort(value)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return "", errors.New("write HOST:PORT, such as " + defaultAPI)
	}
	return value, nil
}

func parseLogFormat(value string) (json bool, err error) {
	json = strings.EqualFold(value, "json")
	if !json && !strings.EqualFold(value, "text") {
		err = errors.New("write text or json")
	}
	return json, err
}

func parseLogLevel(value string) (level slog.Level, err error) {
	if level.UnmarshalText([]byte(strings.Replace(strings.ToLower(value), "warning", "warn", 1))) != nil {
		err = errors.New("write debug, info, warn or error")
	}
	return level, err
}

func parseKademlia(value string) (dht.Option, error) {
	if !strings.HasPrefix(value, "/") || strings.ContainsAny(value, " \n") {
		return nil, errors.New("write a protocol ID, such as /myapp/kad/1.0.0")
	}
	return dht.V1ProtocolOverride(protocol.ID(value)), nil
}

func parseProtocolVersion(value string) (libp2p.Option, error) {
	if len(value) > 256 || !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) {
		return nil, errors.New("write up to 256 bytes of printable text, such as /myapp/1.0.0")
	}
	return libp2p.ProtocolVersion(value), nil
}

func parseMessageID(value string) (pubsub.Option, error) {
	switch strings.ToLower(value) {
	case "go":
		return pubsub.WithMessageIdFn(pubsub.DefaultMsgIdFn), nil
	case "rust": // the author in base58, and then the number in decimal
		return pubsub.WithMessageIdFn(func(m *pb.Message) string {
			var seqno [8]byte
			copy(seqno[:], m.GetSeqno())
			return peer.ID(m.GetFrom()).String() + strconv.FormatUint(binary.BigEndian.Uint64(seqno[:]), 10)
		}), nil
	case "sha256":
		return pubsub.WithMessageIdFn(func(m *pb.Message) string {
			digest := sha256.Sum256(m.GetData())
			return string(digest[:])
		}), nil
	}
	return nil, errors.New("write go, rust or sha256")
}

func (o *options) readTokenFile(path string) (err error) {
	o.tokens.Full, err = discreetly(readTokens, secretMaker)(path)
	if err != nil {
		return err
	}
	o.tokenFile, err = filepath.Abs(path)
	return err
}

func (o *options) addTag(item string) error {
	key, value, isPair := strings.Cut(item, "=")
	if !isPair {
		return errors.New("write KEY=VALUE, such as role=api; a comma or a space ends an item, except in a mapping in the config file")
	}
	if earlier, given := o.node.Tags[key]; given && earlier != value {
		return errors.New("that key is given twice, and a tag has one value; keep one")
	}
	o.node.Tags[key] = value
	return nil
}

// addService never shows a URL, which may hold a password.
func (o *options) addService(value string) error {
	name, target, _ := strings.Cut(value, "=")
	switch {
	case name == "" || !isHookURL(target):
		return setting.Privatef("item %d: write NAME=URL, such as price=http://127.0.0.1:8080/price; a comma ends an item, so write %%2C in a URL", len(o.services)+1)
	case o.services[name] != "":
		return setting.Privatef("the service %s is given twice; keep one", name)
	}
	o.services[name] = target
	return nil
}

func defaultDataDir() string {
	home, err := os.UserHomeDir()
	switch state := os.Getenv("XDG_STATE_HOME"); {
	case filepath.IsAbs(state):
		return filepath.Join(state, "muster")
	case runtime.GOOS == "windows" && os.Getenv("LocalAppData") != "":
		return filepath.Join(os.Getenv("LocalAppData"), "muster")
	case err != nil:
		return ""
	case runtime.GOOS == "darwin":
		return filepath.Join(home, "Library", "Application Support", "muster")
	}
	return filepath.Join(home, ".local", "state", "muster")
}

// durationFlag is a flag that reads times as the settings do.
type durationFlag time.Duration

func (d *durationFlag) String() string { return time.Duration(*d).String() }
func (d *durationFlag) Type() string   { return "duration" }

func (d *durationFlag) Set(value string) error {
	return store((*time.Duration)(d), setting.ParseDuration)(value)
}
