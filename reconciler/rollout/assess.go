package rollout

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/reconciler/record"
	"github.com/keyferry/keyferry/reconciler/usage"
	"github.com/keyferry/keyferry/reconciler/work"
)

const (
	maxCauses, maxSubjects = 10, 30
	// deliveryCA stands where a reference would, for pods that trust a CA which has been replaced.
	deliveryCA = "keyferry's delivery CA"
	// editedSecret and a name do so for pods that started before a repair.
	editedSecret = "the Secret "
)

// A finding is how one pod stands against the present values.
type finding struct {
	*pod
	latest bool
	// causes are what it holds an old value of.
	causes []audit.Reference
	// subjects name the same in a way that can be compared between workloads.
	subjects []string
	// failure is why its values cannot be known. New pods would not get them either.
	failure error
	// optedOut is set when it is stale, yet asks never to be restarted.
	optedOut bool
	// misled is set when it was not given the values of its time, but last good ones in an outage or those of an edited Secret.
	misled bool
	// renewal makes a receipt to leave on it, if it needs one.
	renewal func() (string, error)
}

func (f finding) isStale() bool { return len(f.causes) > 0 }

// An assessment compares all of a workload's pods with the present values. It remembers no event.
type assessment struct {
	*tracked
	workload *workload
	findings []finding
	// reading is set while a store is yet to answer.
	reading bool
	// values holds a piece for each thing that the latest pods use, and so tells one change from another.
	values map[string]bool
	// secrets has the synced Secrets that the pods use. It maps other names to nil.
	secrets map[string]*syncedSecret
	// visible is from when a new pod is sure to get what those hold.
	visible time.Time
}

type syncedSecret struct {
	record.Record
	// name is the same for all copies of one ClusterSyncedSecret.
	name string
}

func (t *tracked) assess(w *workload, pods []*pod) *assessment {
	a := &assessment{tracked: t, workload: w, values: map[string]bool{}, secrets: map[string]*syncedSecret{}}
	for _, p := range pods {
		f := finding{pod: p, latest: t.mirror.isLatest(t.key, w, p)}
		if p.injection != nil && p.injection.CA.Value() != t.DeliveryCA {
			a.blame(&f, "", audit.Reference{Reference: deliveryCA})
			f.optedOut = a.policy(p) == declaration.Ignore
		}
		for _, use := range p.uses {
			a.checkUse(&f, use)
		}
		a.findings = append(a.findings, f)
	}
	a.checkInjections()
	return a
}

func (a *assessment) policy(p *pod) declaration.OnChange {
	return cmp.Or(a.workload.onChange, p.onChange)
}

// matters reports whether there is anything to keep current.
func (a *assessment) matters() bool {
	return len(a.values) > 0 || slices.ContainsFunc(a.findings, func(f finding) bool { return f.injection != nil || f.mark != mark{} || f.isStale() })
}

// change names the present values, or is empty while there is no pod to say which are used.
func (a *assessment) change() string {
	if len(a.values) == 0 && !slices.ContainsFunc(a.findings, func(f finding) bool { return f.latest && f.injection != nil }) {
		return ""
	}
	sum := a.DigestKey.New("change", string(a.workload.UID))
	sum.Add([]byte(a.DeliveryCA))
	for _, piece := range slices.Sorted(maps.Keys(a.values)) {
		sum.Add([]byte(piece))
	}
	return sum.Sum()
}

// checkUse compares when a pod read a synced Secret with when the keys that it uses changed.
func (a *assessment) checkUse(f *finding, use usage.Use) {
	policy := a.policy(f.pod)
	cannotSee := a.key.kind == deploymentKind && use.Way != usage.Volume
	if policy == declaration.Ignore || policy != declaration.Restart && !cannotSee {
		return
	}
	secret := a.syncedSecret(use.Secret)
	if secret == nil {
		return
	}
	readAt, hasRead := f.readAt(use.Way)
	piece, last := []string{use.Secret + "#" + use.Key}, record.Change{}
	for _, change := range secret.Changes {
		if use.Key != "" && !slices.Contains(change.Keys, use.Key) && (!use.Optional || !slices.Contains(change.Added, use.Key)) {
			continue
		}
		if !use.Optional && !slices.Contains(secret.Keys, use.Key) {
			f.failure = providers.Errorf(providers.NotFound, "the Secret %q no longer has the key %q, so a new pod could not start: put it back", use.Secret, use.Key)
			return
		}
		piece = append(piece, change.Time.UTC().Format(time.RFC3339))
		if last = change; hasRead && readAt.Before(change.Time.Time) {
			a.blame(f, use.Key, secret.causesOf(change)...)
			a.visible = work.Latest(a.visible, change.Time.Time)
		}
	}
	if f.latest {
		a.values[strings.Join(piece, " ")] = true
	}
	if slices.ContainsFunc(secret.Edits, func(edit record.Edit) bool { return f.mayHaveRead(edit, use) }) {
		f.causes, f.misled = addCauses(f.causes, audit.Reference{Reference: editedSecret + use.Secret}), true
		a.subject(f, use.Key, secret.causesOf(last)) // The edit may have kept it from a bad value, so it waits for a trial.
	}
}

func (s *syncedSecret) causesOf(change record.Change) []audit.Reference {
	if len(change.References) == 0 {
		return []audit.Reference{{Reference: s.name}}
	}
	return change.References
}

func (a *assessment) syncedSecret(name string) *syncedSecret {
	if found, looked := a.secrets[name]; looked {
		return found
	}
	a.secrets[name] = nil
	if noted, owner, intact := a.synced.Record(a.key.namespace, name); intact {
		a.secrets[name] = &syncedSecret{noted, owner}
	}
	return a.secrets[name]
}

// blame notes that a pod holds an old value of some references.
func (a *assessment) blame(f *finding, secretKey string, causes ...audit.Reference) {
	f.causes = addCauses(f.causes, causes...)
	a.subject(f, secretKey, causes)
}

// subject makes a pod's restart depend on the trials of some references. If it uses only one key of what they yield, that is named.
func (a *assessment) subject(f *finding, secretKey string, causes []audit.Reference) {
	for _, cause := range causes {
		subject := cause.Reference
		if secretKey != "" && !strings.Contains(subject, "#") {
			subject += "#" + secretKey
		}
		if source, _, _ := strings.Cut(subject, ":"); a.Catalog.Summary(source).PerNamespace {
			subject = a.key.namespace + "/" + subject
		}
		f.subjects = addSubjects(f.subjects, subject)
	}
}

func addSubjects(subjects []string, more ...string) []string {
	for _, subject := range more {
		if len(subjects) < maxSubjects && !slices.Contains(subjects, subject) {
			subjects = append(subjects, subject)
		}
	}
	return subjects
}

func addCauses(causes []audit.Reference, more ...audit.Reference) []audit.Reference {
	for _, cause := range more {
		if len(causes) < maxCauses && !slices.ContainsFunc(causes, func(known audit.Reference) bool { return known.Reference == cause.Reference }) {
			causes = append(causes, cause)
		}
	}
	return causes
}
