//go:build integration

package soak

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyferry/keyferry/test/harness"
)

func (w *world) searchForLeak(place, text string) {
	if slices.ContainsFunc(w.vault.allSecrets(), func(secret string) bool { return strings.Contains(text, secret) }) {
		w.ledger.witness(fmt.Errorf("%s has a password, lease ID or token: %s", place, text))
	}
}

func (w *world) searchLogLine(line []byte) { w.searchForLeak("a log", string(line)) }

func (w *world) searchSecret(object *corev1.Secret, _ bool) {
	if object = object.DeepCopy(); object.Name == userSecret {
		delete(object.Data, "password")
	}
	text, err := json.Marshal(object)
	if err != nil {
		w.ledger.witness(err)
	}
	w.searchForLeak("a Secret", string(text))
}

// searchObjects covers those that there are, and through the API server's audit log each pod, event and object of keyferry's that there was.
func (w *world) searchObjects() error {
	const script = `kubectl get --all-namespaces --output=json "$(kubectl api-resources --verbs=list --output=name | grep -vx secrets | paste -sd,)" >"$0"
grep --fixed-strings --file=- --max-count=2 "$0" "$1" || [ $? = 1 ]`
	out, err := harness.Try(strings.Join(w.vault.allSecrets(), "\n"), "sh", "-ec", script, harness.StateFile("objects.json"), harness.StateFile("log/audit.jsonl"))
	return errors.Join(err, harness.Unless(out.Stdout == "", "an object has a password, lease ID or token: "+out.Stdout))
}
