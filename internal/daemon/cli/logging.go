package cli

import (
	"context"
	"io"
	"log/slog"

	golog "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/gologshim"
	"go.uber.org/zap/zapcore"
)

// newLogger returns the node's logger, and sends to it what the libraries log in
// their three ways, so that every line has the same format.
func newLogger(w io.Writer, json bool, level slog.Level) *slog.Logger {
	handler := func(level slog.Level) slog.Handler {
		if json {
			return slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level})
		}
		return slog.NewTextHandler(w, &slog.HandlerOptions{Level: level})
	}
	logger := slog.New(handler(level))
	slog.SetDefault(logger) // quic-go uses the log package

	// libp2p warns of each stream that a stopping peer resets.
	libraries := handler(slog.LevelError)
	if level <= slog.LevelDebug {
		libraries = handler(slog.LevelInfo)
	}
	golog.SetPrimaryCore(zapBridge{slog.New(libraries)})
	gologshim.SetDefaultHandler(libraries)
	return logger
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
