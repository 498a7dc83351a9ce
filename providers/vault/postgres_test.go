//go:build integration

package vault_test

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/providers/providertest"
)

// A postgres is a real server, whose superuser is postgres with the password "admin".
type postgres struct{ address string }

// unprivileged runs a server as nobody, since PostgreSQL refuses root. It may still read the tools in root's home.
func unprivileged(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	if os.Geteuid() == 0 {
		args = slices.Concat([]string{
			"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=QUIT",
			"--securebits=+no_setuid_fixup", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search",
		}, args)
	}
	command := exec.CommandContext(t.Context(), args[0], args[1:]...)
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGQUIT) } // A kill would leave its children.
	return command
}

func startPostgres(t *testing.T) *postgres {
	t.Helper()
	folder := t.TempDir()
	require.NoError(t, os.Chmod(folder, 0o777))
	data, password := filepath.Join(folder, "data"), filepath.Join(folder, "password")
	require.NoError(t, os.WriteFile(password, []byte("admin"), 0o644))
	output, err := unprivileged(t, "initdb", "-D", data, "--no-sync", "--no-locale", "--auth=password", "-U", "postgres", "--pwfile", password).CombinedOutput()
	require.NoError(t, err, "this test needs PostgreSQL on PATH, which `make test` arranges: %s", output)

	db := &postgres{providertest.FreeAddress(t, providertest.Loopback)}
	host, port, err := net.SplitHostPort(db.address)
	require.NoError(t, err)
	server := unprivileged(t, "postgres", "-D", data, "-F", "-h", host, "-p", port, "-k", "")
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	require.Eventually(t, func() bool { return db.accepts("postgres", "admin") }, time.Minute, 50*time.Millisecond)
	return db
}

func (db *postgres) run(user, password, sql string) (string, error) {
	command := exec.Command("psql", "-XAtq", "-c", sql, "postgres://"+db.address+"/postgres?sslmode=disable&gssencmode=disable")
	command.Env = append(command.Environ(), "PGUSER="+user, "PGPASSWORD="+password)
	output, err := command.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func (db *postgres) accepts(user, password string) bool {
	_, err := db.run(user, password, "SELECT 1")
	return err == nil
}

func (db *postgres) query(t assert.TestingT, sql string) string {
	output, err := db.run("postgres", "admin", sql)
	assert.NoError(t, err, output)
	return output
}

// users returns those that Vault has made for a role.
func (db *postgres) users(t assert.TestingT, role string) []string {
	return strings.Fields(db.query(t, "SELECT rolname FROM pg_roles WHERE rolname LIKE '"+role+"-user-%'"))
}

func (db *postgres) awaitNoUsers(t *testing.T, role string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Empty(c, db.users(c, role)) }, 15*time.Second, 250*time.Millisecond)
}
