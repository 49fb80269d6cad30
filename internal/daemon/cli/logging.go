package cli

import (
	"bytes"
	"context"
	"io"
	"log/slog"

	golog "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/gologshim"
	"go.uber.org/zap/zapcore"

	"github.com/muster/muster/internal/daemon/logqueue"
)

// newLogger returns the node's logger, and sends to it what the libraries log in
// their three ways, so that every line has the same format.
func newLogger(w io.Writer, json bool, level slog.Leveler) *slog.Logger {
	logger := slog.New(newHandler(w, json, level))
	slog.SetDefault(logger) // quic-go uses the log package

	libraries := newHandler(w, json, libraryLevel{level})
	golog.SetPrimaryCore(zapBridge{slog.New(libraries)})
	gologshim.SetDefaultHandler(libraries)
	return logger
}

// libraryLevel is stricter than the node's, since libp2p warns of each stream that a stopping peer resets.
type libraryLevel struct{ node slog.Leveler }

func (l libraryLevel) Level() slog.Level {
	if l.node.Level() <= slog.LevelDebug {
		return slog.LevelInfo
	}
	return slog.LevelError
}

func newHandler(w io.Writer, json bool, level slog.Leveler) slog.Handler {
	if json {
		return slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level})
	}
	return slog.NewTextHandler(w, &slog.HandlerOptions{Level: level})
}

// newLogQueue returns a writer to w that never makes the node wait. Its notice of
// dropped lines is written at any log level.
func newLogQueue(w io.Writer, json bool) *logqueue.Queue {
	return logqueue.New(w, func(dropped int) []byte {
		var line bytes.Buffer
		logger := slog.New(newHandler(&line, json, slog.LevelWarn))
		logger.Warn("log lines were dropped, because the log's reader stalled or a write failed", "dropped", dropped)
		return line.Bytes()
	})
}

// zapBridge carries Kademlia's errors over.
type zapBridge struct{ to *slog.Logger }

func (zapBridge) Enabled(level zapcore.Level) bool    { return level >= zapcore.ErrorLevel }
func (b zapBridge) With([]zapcore.Field) zapcore.Core { return b }
func (zapBridge) Sync() error                         { return nil }

func (b zapBridge) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if b.Enabled(entry.Level) {
		return checked.AddCore(entry, b)
	}
	return checked
}

func (b zapBridge) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	details := zapcore.NewMapObjectEncoder()
	for _, field := range fields {
		field.AddTo(details)
	}
	b.to.LogAttrs(context.Background(), slog.LevelError, entry.Message, slog.String("logger", entry.LoggerName), slog.Any("details", details.Fields))
	return nil
}
