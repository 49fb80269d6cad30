// Chat sends each line that you type to every other node, and shows theirs. A
// node that was away sees what it missed.
//
//	export CHAT_SECRET=$(go run ./cmd/muster secret)
//	go run ./examples/chat -name ann -listen 127.0.0.1:4001
//	go run ./examples/chat -name bob -listen 127.0.0.1:4002 -seed 127.0.0.1:4001
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"

	"github.com/muster/muster"
)

func main() {
	if err := chat(); err != nil {
		log.Fatal(err)
	}
}

func chat() error {
	name := flag.String("name", "anonymous", "your name")
	listen := flag.String("listen", "127.0.0.1:0", "where to listen")
	seeds := flag.String("seed", "", "where the others are")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	node, err := muster.Start(ctx, muster.Config{
		Name:    *name,
		DataDir: filepath.Join(os.TempDir(), "muster-chat-"+filepath.Base(*name)),
		Listen:  []string{*listen},
		Seeds:   strings.Fields(*seeds),
		Secrets: [][]byte{[]byte(os.Getenv("CHAT_SECRET"))},
		Logger:  slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	defer node.Close()

	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			if _, err := node.Publish(ctx, "chat", []byte(*name+": "+lines.Text())); err != nil {
				log.Print(err)
			}
		}
	}()
	for message, err := range node.Subscribe(ctx, "chat") {
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case message.Gap != nil:
			fmt.Println("(some older lines are gone)")
		default:
			fmt.Printf("%q\n", message.Data) // quoted, since others wrote it
		}
	}
	return nil
}
