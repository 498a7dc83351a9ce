//go:build integration

package harness

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// clientImage has only the program in ./client.
const clientImage = "client:1"

var loadClient = sync.OnceValue(func() error {
	const script = `cd "$0" && CGO_ENABLED=0 go build -tags integration -ldflags '-s -w' -o "$1" ./test/harness/client &&
CGO_ENABLED=0 go run ./hack/image -program "$1" -tag "$2" -out "$1.tar" && test/cluster/cluster load "$1.tar"`
	_, err := Try("", "sh", "-c", script, root, StateFile("client"), clientImage)
	return err
})

// A Client is a pod that runs the program in ./client. In its text, $NS stands for the namespace.
type Client struct {
	// Name is its label "app".
	Name string
	// Annotations, Container and Spec are in YAML's flow style, without their braces.
	Annotations, Container, Spec string
	// Secret is mounted at /files.
	Secret string
	// Flags are the program's.
	Flags []string
}

const injectedFiles = "-files=/var/run/secrets/keyferry"

// WithVariables logs in with a DatabaseUser that is injected from a source.
func (db *Postgres) WithVariables(name, source string) Client {
	return Client{
		Name: name, Flags: []string{"-database=" + db.Address},
		Annotations: fmt.Sprintf(`keyferry.io/env: "DB_USER: %[1]s#username\nDB_PASSWORD: %[1]s#password"`, source+":"+DatabaseUser),
	}
}

// WithReload logs in with a DatabaseUser whose files a sidecar keeps current.
func (db *Postgres) WithReload(name, source string) Client {
	return Client{
		Name: name, Flags: []string{"-database=" + db.Address, injectedFiles},
		Annotations: fmt.Sprintf(`keyferry.io/on-change: reload, keyferry.io/files: "username: %[1]s#username\npassword: %[1]s#password"`, source+":"+DatabaseUser),
	}
}

// WithSecretVariables logs in with variables from a Secret that has the keys username and password.
func (db *Postgres) WithSecretVariables(name, secret string) Client {
	return Client{
		Name: name, Flags: []string{"-database=" + db.Address},
		Container: fmt.Sprintf(`env: [{name: DB_USER, valueFrom: {secretKeyRef: {name: %[1]s, key: username}}},
  {name: DB_PASSWORD, valueFrom: {secretKeyRef: {name: %[1]s, key: password}}}]`, secret),
	}
}

// WithSecretFiles mounts such a Secret, and says that it rereads it.
func (db *Postgres) WithSecretFiles(name, secret string) Client {
	return Client{Name: name, Flags: []string{"-database=" + db.Address, "-files=/files"}, Annotations: "keyferry.io/on-change: reload", Secret: secret}
}

// TLSServer serves a Certificate on port 8443, and rereads its files for each connection.
func TLSServer(name, source string) Client {
	return Client{
		Name: name, Flags: []string{"-serve=:8443", injectedFiles},
		Annotations: fmt.Sprintf(`keyferry.io/on-change: reload, keyferry.io/files: "tls.crt: %[1]s#certificate\ntls.key: %[1]s#private_key"`, source+":"+Certificate),
	}
}

// Template is the metadata and spec of the client's pod, in YAML's flow style.
func (c Client) Template(t testing.TB) string {
	t.Helper()
	require.NoError(t, loadClient())
	command, err := json.Marshal(append([]string{"/client"}, c.Flags...))
	require.NoError(t, err)
	files := "emptyDir: {}"
	if c.Secret != "" {
		files = "secret: {secretName: " + c.Secret + "}"
	}
	return fmt.Sprintf(`{metadata: {labels: {app: %s}, annotations: {%s}}, spec: {terminationGracePeriodSeconds: 30,
  volumes: [{name: journals, hostPath: {path: %q, type: DirectoryOrCreate}}, {name: files, %s}],
  containers: [{name: app, image: %q, command: %s, securityContext: {runAsUser: 0},
    volumeMounts: [{name: journals, mountPath: /journals}, {name: files, mountPath: /files}], %s}], %s}}`,
		c.Name, c.Annotations, StateFile("journals/$NS"), files, clientImage, command, c.Container, c.Spec)
}

// Deployment is the manifest of one that runs the client.
func (c Client) Deployment(t testing.TB, replicas int) string {
	t.Helper()
	return fmt.Sprintf("---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {replicas: %d, selector: {matchLabels: {app: %[1]s}}, template: %[3]s}}\n",
		c.Name, replicas, c.Template(t))
}

// A Login is one try by a Client.
type Login struct {
	Pod, User string
	Time      time.Time
	// Draining is set once the program has been told to stop.
	Draining bool
	// Failure is empty if it worked.
	Failure string
}

// Logins are all so far of the namespace's pods whose names have a prefix, the oldest first. They outlast the pods.
func (ns *Namespace) Logins(prefix string) (logins []Login) {
	ns.t.Helper()
	files, err := filepath.Glob(StateFile("journals/" + ns.Name + "/" + prefix + "*"))
	require.NoError(ns.t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(ns.t, err)
		for line := range strings.Lines(string(text)) {
			if !strings.HasSuffix(line, "\n") {
				break // It is being written.
			}
			var nanoseconds int64
			login := Login{Pod: filepath.Base(file)}
			_, err := fmt.Sscanf(line, "%d %t %q %q", &nanoseconds, &login.Draining, &login.User, &login.Failure)
			require.NoError(ns.t, err)
			login.Time = time.Unix(0, nanoseconds)
			logins = append(logins, login)
		}
	}
	slices.SortFunc(logins, func(a, b Login) int { return a.Time.Compare(b.Time) })
	return logins
}

// FailedLogins are those of Logins that did not work.
func (ns *Namespace) FailedLogins(prefix string) []Login {
	ns.t.Helper()
	return slices.DeleteFunc(ns.Logins(prefix), func(login Login) bool { return login.Failure == "" })
}

// AwaitLogin waits for a login from now on that works, as none of these users.
func (ns *Namespace) AwaitLogin(prefix string, except ...string) (login Login) {
	ns.t.Helper()
	since := time.Now()
	Await(ns.t, fmt.Sprint("a login by ", prefix, " as none of ", except), func() error {
		for _, login = range slices.Backward(ns.Logins(prefix)) {
			if login.Time.Before(since) {
				break
			}
			if login.Failure == "" && !slices.Contains(except, login.User) {
				return nil
			}
		}
		return fmt.Errorf("an earlier one was %+v", login)
	})
	return login
}
