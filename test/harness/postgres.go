//go:build integration

package harness

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
)

const postgresUser, postgresPassword = "postgres", "admin"

// Postgres is a real PostgreSQL that Vault and pods can reach.
type Postgres struct{ Address string }

// asNobody is for PostgreSQL, which refuses root. It may still read the tools in root's home.
func asNobody(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, "setpriv", append([]string{
		"--reuid=65534", "--regid=65534", "--clear-groups",
		"--securebits=+no_setuid_fixup", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search",
	}, args...)...)
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGQUIT) } // A kill would leave its children.
	return command
}

// NewPostgres runs one until the test ends. Call it before the namespaces that use it are made, so that it outlasts them.
func NewPostgres(t testing.TB) *Postgres {
	t.Helper()
	folder := t.TempDir()
	require.NoError(t, os.Chmod(folder, 0o777))
	data, password := filepath.Join(folder, "data"), filepath.Join(folder, "password")
	require.NoError(t, os.WriteFile(password, []byte(postgresPassword), 0o644))
	output, err := asNobody(t.Context(), "initdb", "-D", data, "--no-sync", "--no-locale", "--auth=scram-sha-256", "-U", postgresUser, "--pwfile", password,
		"--set=scram_iterations=1", "--set=shared_buffers=8MB").CombinedOutput()
	require.NoError(t, err, "this test needs PostgreSQL, which 'hack/tools postgres' fetches: %s", output)

	listener, err := net.Listen("tcp", net.JoinHostPort(NodeIP, "0"))
	require.NoError(t, err)
	db := &Postgres{listener.Addr().String()}
	_, port, err := net.SplitHostPort(db.Address)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(data, "pg_hba.conf"), []byte("host all all all scram-sha-256\n"), 0o600))
	ctx, stop := context.WithCancel(context.Background())
	server := asNobody(ctx, "postgres", "-D", data, "-F", "-h", NodeIP, "-p", port, "-k", "")
	t.Cleanup(func() { stop(); _ = server.Wait() })
	require.NoError(t, listener.Close())
	require.NoError(t, server.Start())
	Await(t, "PostgreSQL", func() error {
		_, err := db.TryAs(postgresUser, postgresPassword, "SELECT 1")
		return err
	})
	return db
}

// TryAs runs SQL on a new connection, and returns the first column of its rows.
func (db *Postgres) TryAs(user, password, sql string) (column []string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	config, err := pgconn.ParseConfig("postgres://" + db.Address + "/postgres?sslmode=disable")
	if err != nil {
		return nil, err
	}
	config.User, config.Password = user, password
	connection, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	defer func() { _ = connection.Close(ctx) }()
	results, err := connection.Exec(ctx, sql).ReadAll()
	for _, result := range results {
		for _, row := range result.Rows {
			column = append(column, string(row[0]))
		}
	}
	return column, err
}

// Query is TryAs for the superuser, and must succeed.
func (db *Postgres) Query(t testing.TB, sql string) []string {
	t.Helper()
	column, err := db.TryAs(postgresUser, postgresPassword, sql)
	require.NoError(t, err)
	return column
}
