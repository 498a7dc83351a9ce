//go:build integration

// Command client is what the tests' pods do with issued values: it logs in to PostgreSQL again and again, or serves TLS.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const pause = 200 * time.Millisecond

var (
	database = flag.String("database", "", "log in to PostgreSQL at this address, with $DB_USER and $DB_PASSWORD")
	journals = flag.String("journals", "/journals", "add a line for each login to the pod's file in this folder")
	serve    = flag.String("serve", "", "serve TLS at this address, with the files tls.crt and tls.key")
	files    = flag.String("files", "", "the folder of the files; logins then use the files username and password")
	drain    = flag.Duration("drain", 3*time.Second, "go on for this long after SIGTERM")
	lifetime = flag.Duration("for", 24*time.Hour, "stop after this long, as if by SIGTERM")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, *lifetime)
	defer cancel()
	if *database != "" {
		go keepLoggingIn(ctx)
	}
	if *serve != "" {
		server := &http.Server{Addr: *serve, ReadHeaderTimeout: time.Minute, TLSConfig: &tls.Config{GetCertificate: certificate}}
		go func() { log.Fatal(server.ListenAndServeTLS("", "")) }()
	}
	<-ctx.Done()
	time.Sleep(*drain)
}

// keepLoggingIn writes the lines that the harness reads as Logins.
func keepLoggingIn(running context.Context) {
	out, err := os.OpenFile(filepath.Join(*journals, os.Getenv("HOSTNAME")), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		log.Fatal(err)
	}
	for range time.Tick(pause) {
		began, failure := time.Now(), ""
		user, password, err := credentials()
		if err == nil {
			err = logIn(user, password)
		}
		if err != nil {
			failure = err.Error()
			log.Print("failed login: ", failure)
		}
		if _, err := fmt.Fprintf(out, "%d %t %q %q\n", began.UnixNano(), running.Err() != nil, user, failure); err != nil {
			log.Fatal(err)
		}
	}
}

func credentials() (user, password string, err error) {
	if *files == "" {
		return os.Getenv("DB_USER"), os.Getenv("DB_PASSWORD"), nil
	}
	first, second, err := readPair("username", "password")
	return string(first), string(second), err
}

func logIn(user, password string) error {
	config, err := pgconn.ParseConfig("postgres://" + *database + "/postgres?sslmode=disable&connect_timeout=30")
	if err != nil {
		return err
	}
	config.User, config.Password = user, password
	connection, err := pgconn.ConnectConfig(context.Background(), config)
	if err != nil {
		return err
	}
	return connection.Close(context.Background())
}

// certificate fails the handshake if the key is not the certificate's.
func certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	chain, key, err := readPair("tls.crt", "tls.key")
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	return &pair, err
}

// readPair reads two files of one generation. It starts again only if that was replaced meanwhile.
func readPair(firstName, secondName string) (first, second []byte, err error) {
	link := filepath.Join(*files, "..data")
	generation, err := os.Readlink(link)
	if err != nil {
		return nil, nil, err
	}
	first, firstErr := os.ReadFile(filepath.Join(*files, generation, firstName))
	second, secondErr := os.ReadFile(filepath.Join(*files, generation, secondName))
	err = errors.Join(firstErr, secondErr)
	if now, _ := os.Readlink(link); errors.Is(err, fs.ErrNotExist) && now != generation {
		return readPair(firstName, secondName)
	}
	return first, second, err
}
