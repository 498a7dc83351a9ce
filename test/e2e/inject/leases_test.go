//go:build integration

package inject

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keyferry/keyferry/test/harness"
)

// The suite test/leases has the long cases.
func TestUserIsIssuedReplacedAndRevoked(t *testing.T) {
	t.Parallel()
	db := harness.NewPostgres(t)
	ns := harness.NewNamespace(t)
	engines := ns.MountEngines(db, 24*time.Second, 24*time.Second)
	ns.AddSource(harness.IssueAccess)
	pod := createOnceKnown(t, ns, db.WithReload("app", "$NS").Template(t))

	first := ns.AwaitLogin(pod.Name).User
	second := ns.AwaitLogin(pod.Name, first).User
	engines.AwaitUsers(t, second)

	pod.Delete()
	engines.AwaitUsers(t)
	assert.Empty(t, ns.FailedLogins(pod.Name))
}
