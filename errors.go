package muster

import (
	"errors"
	"fmt"

	"github.com/muster/muster/internal/datadir"
	"github.com/muster/muster/internal/directory"
	"github.com/muster/muster/internal/documents/keeper"
	"github.com/muster/muster/internal/mesh/rpc"
	"github.com/muster/muster/internal/topics/readers"
	"github.com/muster/muster/internal/topics/topic"
)

// Errors to test for with [errors.Is]. The error that wraps one gives the
// particulars and the fix.
var (
	// ErrClosed means that the node is draining or has stopped.
	ErrClosed error = topic.ErrClosed
	// ErrLocked means that another node is using the data folder.
	ErrLocked error = datadir.ErrLocked
	// ErrInvalid means that an argument makes no sense, such as a topic's name.
	ErrInvalid error = topic.ErrInvalid
	// ErrTooLarge means that a message, request, reply, value or document is over the size limit.
	ErrTooLarge error = rpc.ErrTooLarge
	// ErrTooManyTopics means that the node follows as many topics as it can.
	ErrTooManyTopics error = topic.ErrTooMany
	// ErrRejected means that a validator refused the message.
	ErrRejected error = errors.New("the validator rejected the message")
	// ErrStorage means that a log, a value or a document cannot be written, as on a full disk.
	ErrStorage error = topic.ErrStorage
	// ErrUnconfirmed means that a message is published, and may still arrive,
	// but too few nodes confirmed it in time, or it was not flushed in time. Of a document,
	// it means that it is stored with too few copies.
	ErrUnconfirmed error = topic.ErrUnconfirmed
	// ErrCursor means that a cursor is not a place in this node's log.
	ErrCursor error = topic.ErrCursor
	// ErrUnfollowed ends the readers of a topic after [Node.Unfollow].
	ErrUnfollowed error = topic.ErrUnfollowed
	// ErrNoReader means that the node has no [Named] reader of that name.
	ErrNoReader error = readers.ErrUnknown
	// ErrReaderTaken ends a [Named] read when a newer one takes its name over, or the reader is removed.
	ErrReaderTaken error = readers.ErrTaken
	// ErrTooManyReaders means that the node keeps as many [Named] readers as it can.
	ErrTooManyReaders error = readers.ErrTooMany

	// ErrNotFollowed means that a read with [IfFollowed] found no such topic on this node.
	ErrNotFollowed error = errors.New("this node does not follow the topic")
	// ErrQuota means that this node holds its [TopicRule.PublisherBytes] of a topic, or has put
	// as many documents as it may.
	ErrQuota error = topic.ErrQuota
	// ErrForbidden means that the node's invite does not allow that, that it takes an authority,
	// or that a document is for other members, or is theirs to remove.
	ErrForbidden error = directory.ErrDenied

	// ErrUnknownPeer means that no known node has that ID or name.
	ErrUnknownPeer error = errors.New("no such node")
	// ErrAmbiguousName means that several nodes have that name.
	ErrAmbiguousName error = errors.New("several nodes have that name")
	// ErrUnreachable means that too few of the wanted nodes could be reached.
	ErrUnreachable error = errors.New("unreachable")
	// ErrUnknownService means that the node has no handler for the service, or that no member has.
	ErrUnknownService error = rpc.ErrUnknownService
	// ErrServiceFailed means that the service's handler returned an error.
	ErrServiceFailed error = rpc.ErrHandler
	// ErrBusy means that the node took no more requests just then.
	ErrBusy error = rpc.ErrBusy
	// ErrMemberAlive means that a member cannot be removed, since it is running.
	ErrMemberAlive error = directory.ErrAlive

	// ErrNoValue means that a key has no value.
	ErrNoValue error = errors.New("there is no value")
	// ErrTooManyValues means that the cluster has as many keys, or bytes of values, as it can.
	ErrTooManyValues error = directory.ErrFull
	// ErrNotReady means that the node has yet to get the cluster's members and values, or all
	// that it has of a topic.
	ErrNotReady error = directory.ErrNotReady

	// ErrNoDocument means that no member is known to hold a document.
	ErrNoDocument error = keeper.ErrUnknown
)

// ConfigError reports a field of [Config] that cannot be used.
type ConfigError struct {
	Field string // its name in Config
	Value string // the part at fault, or empty; never a secret
	Err   error  // the cause, and the fix
}

func (e *ConfigError) Error() string {
	if e.Value == "" {
		return fmt.Sprintf("muster: Config.%s: %v", e.Field, e.Err)
	}
	return fmt.Sprintf("muster: Config.%s %q: %v", e.Field, e.Value, e.Err)
}

func (e *ConfigError) Unwrap() error { return e.Err }
