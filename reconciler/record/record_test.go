package record

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/reconciler/recipe"
	"github.com/keyferry/keyferry/resolve/digest"
	"github.com/keyferry/keyferry/resolve/expr"
)

var (
	key   = digest.Key{Secret: bytes.Repeat([]byte{1}, digest.KeySize)}
	start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
)

func sealed() *corev1.Secret {
	secret := &corev1.Secret{Type: corev1.SecretTypeOpaque, Data: map[string][]byte{"password": []byte("hunter2")}, ObjectMeta: metav1.ObjectMeta{
		Namespace: "a", Name: "db", Labels: map[string]string{"team": "a"}, Annotations: map[string]string{"note": "b"},
	}}
	Record{Written: metav1.NewTime(start), Versions: map[string]string{"vault:db": "3"}}.Seal(key, secret)
	return secret
}

// Secrets carry this across upgrades.
func TestTheStoredFormStaysTheSame(t *testing.T) {
	assert.Equal(t, map[string]string{
		"note":           "b",
		recordAnnotation: `{"keys":["password"],"labels":["team"],"annotations":["note"],"written":"2030-01-01T00:00:00Z","versions":{"vault:db":"3"}}`,
		digestAnnotation: "tgjghJVQ2KjQ43S8kBYVMw",
	}, sealed().Annotations)

	secret := &corev1.Secret{}
	Record{Written: second(0), Edits: []Edit{{Overwritten, []string{"a"}, second(1), second(2)}, {Harm: Deleted, Until: second(3)}}}.Seal(key, secret)
	assert.JSONEq(t, `{"written": "2030-01-01T00:00:00Z", "edits": [
		{"harm": "overwritten", "keys": ["a"], "from": "2030-01-01T00:00:01Z", "until": "2030-01-01T00:00:02Z"},
		{"harm": "deleted", "until": "2030-01-01T00:00:03Z"}]}`, secret.Annotations[recordAnnotation])
}

func TestAnyEditOfTheShareShows(t *testing.T) {
	for name, edit := range map[string]func(*corev1.Secret){
		"value":      func(s *corev1.Secret) { s.Data["password"] = []byte("hunter3") },
		"key":        func(s *corev1.Secret) { s.Data = nil },
		"label":      func(s *corev1.Secret) { s.Labels = nil },
		"annotation": func(s *corev1.Secret) { s.Annotations["note"] = "c" },
		"record":     func(s *corev1.Secret) { s.Annotations[recordAnnotation] += " " },
		"type":       func(s *corev1.Secret) { s.Type = corev1.SecretTypeTLS },
		"namespace":  func(s *corev1.Secret) { s.Namespace = "b" },
	} {
		secret := sealed()
		edit(secret)
		assert.Nil(t, Share(key, secret), name)
	}
	assert.Nil(t, Share(digest.Key{Secret: []byte("another")}, sealed()))

	secret := sealed()
	secret.Data["theirs"], secret.Labels["theirs"], secret.Annotations["theirs"] = nil, "", ""
	assert.Equal(t, sealed(), Share(key, secret))
}

func TestEachKeysLastChangeIsKept(t *testing.T) {
	names := []string{"a", "b", "c", "d"}
	rapid.Check(t, func(t *rapid.T) {
		var r Record
		var before map[string][]byte
		changed := map[string]time.Time{}
		for step := range rapid.IntRange(1, 60).Draw(t, "steps") {
			now := start.Add(time.Duration(step) * time.Minute)
			values := rapid.MapOf(rapid.SampledFrom(names), rapid.SliceOfN(rapid.ByteMax(1), 0, 1)).Draw(t, "values")
			if step == 0 {
				before = values
			}
			for _, name := range names {
				old, had := before[name]
				if now, has := values[name]; had != has || !bytes.Equal(old, now) {
					changed[name] = start.Add(time.Duration(step)*time.Minute + time.Second)
				}
			}
			secret := &corev1.Secret{Data: values}
			r.Advance(before, recipe.Data{Values: values}, nil, now).Seal(key, secret)
			r, before = Of(secret), values

			noted := map[string]time.Time{}
			for _, change := range r.Changes {
				for _, name := range slices.Concat(change.Keys, change.Added) {
					require.NotContains(t, noted, name)
					noted[name] = change.Time.UTC()
				}
			}
			require.True(t, maps.Equal(changed, noted), "%v, not %v", noted, changed)
		}
	})
}

func TestAChangeNamesTheReferenceThatMoved(t *testing.T) {
	user, password := expr.Reference{Source: "vault", Path: "user"}, expr.Reference{Source: "vault", Path: "db", Field: "password"}
	r := Record{Keys: []string{"url"}, Written: metav1.NewTime(start), Versions: map[string]string{"vault:user": "1", "vault:db": "1"}}
	data := recipe.Data{Values: map[string][]byte{"url": []byte("new")}, Origins: map[string][]expr.Reference{"url": {user, password}}}
	r = r.Advance(map[string][]byte{"url": []byte("old")}, data, map[string]string{"vault:user": "1", "vault:db": "2"}, start.Add(900*time.Millisecond))
	assert.Equal(t, []Change{{
		Time: metav1.NewTime(start.Add(2 * time.Second)), Keys: []string{"url"},
		References: []audit.Reference{{Reference: "vault:db#password", Version: "2", PreviousVersion: "1"}},
	}}, r.Changes)
}

func TestKeysFromDifferentReferencesChangeApart(t *testing.T) {
	data := recipe.Data{Values: map[string][]byte{}, Origins: map[string][]expr.Reference{}}
	for i := range 100 {
		data.Values[fmt.Sprint(i)], data.Origins[fmt.Sprint(i)] = nil, []expr.Reference{{Source: "vault", Path: fmt.Sprint(i)}}
	}
	changes := Record{}.Advance(nil, data, nil, start).Changes
	require.Len(t, changes, maxChangesPerWrite)
	assert.Equal(t, Change{Time: visibleBy(start), Added: []string{"0"}, References: []audit.Reference{{Reference: "vault:0"}}}, changes[0])
	assert.Len(t, changes[len(changes)-1].Added, 100-maxChangesPerWrite+1)
}

func TestASlowWriteMovesItsOwnChangesOnly(t *testing.T) {
	r := Record{Changes: []Change{{Time: visibleBy(start.Add(-time.Minute))}, {Time: visibleBy(start)}}, Edits: []Edit{{Until: visibleBy(start)}}}
	_, late := r.Postpone(start, start.Add(500*time.Millisecond))
	assert.False(t, late)
	moved, late := r.Postpone(start, start.Add(5*time.Second))
	assert.True(t, late)
	assert.Equal(t, []Change{r.Changes[0], {Time: metav1.NewTime(start.Add(6 * time.Second))}}, moved.Changes)
	assert.Equal(t, []Edit{{Until: second(6)}}, moved.Edits)
}

func FuzzRecord(f *testing.F) {
	f.Add(sealed().Annotations[recordAnnotation])
	f.Add(`{"keys":["password","password"],"changes":[{"time":null}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		secret := sealed()
		genuine := text == secret.Annotations[recordAnnotation]
		secret.Annotations[recordAnnotation] = text
		assert.Equal(t, genuine, Share(key, secret) != nil)
		share := sealed()
		Of(secret).Advance(secret.Data, recipe.Data{Values: share.Data}, nil, start).Seal(key, share)
		assert.NotNil(t, Share(key, Of(secret).Overlay(secret, share)))
	})
}
