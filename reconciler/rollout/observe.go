package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/reconciler/rollout/decide"
	"github.com/keyferry/keyferry/reconciler/work"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
)

const (
	maxCauses, maxSubjects = 10, 30
	// deliveryCA stands where a reference would, for pods that trust a CA which has been replaced.
	deliveryCA = "keyferry's delivery CA"
	ignored    = "it has on-change: ignore, so restart it yourself"
)

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// An observation compares one workload's pods with the present values. It decides nothing, and writes nothing.
type observation struct {
	roller   *Roller
	tracked  *tracked
	key      key
	workload *workload
	now      time.Time

	pods []*observedPod
	// uses and objects are all that it is followed for. pins are the references that name a version, with who reads them.
	uses    map[useKey]*v1alpha1.Use
	objects map[declaration.Object]*object
	pins    map[string][]expr.Reference
	plans   map[readKey]*values
	// ends has when the first issued value of each use does.
	ends    map[useKey]time.Time
	problem decide.Problem
	remark  string
	// reading is set while an answer is awaited, whose arrival wakes the workload. next is when to look again in any case.
	reading bool
	next    time.Time
}

type useKey struct{ via, reference string }

type observedPod struct {
	decide.Pod
	cached  *pod
	policy  declaration.Policy
	present []decide.Change
	causes  []audit.Reference
	// conditions and files are what it is to have. reload is the digest of the files that its sidecar lacks.
	conditions    conditions
	files, reload string
	// outlives warns of an issued value that will end under it.
	outlives string
}

func (o *observation) observe(ctx context.Context) error {
	w := o.workload
	for _, cached := range o.roller.informers.podsOf(o.key) {
		p := &observedPod{cached: cached, policy: w.policy.Over(cached.policy), conditions: conditions{}, files: cached.files, Pod: decide.Pod{
			Name: cached.Name, Created: cached.CreationTimestamp.Time, Terminating: cached.DeletionTimestamp != nil,
			Latest: o.roller.informers.isLatest(o.key, w, cached), Ready: cached.ready, Faulty: cached.faulty, Since: cached.since, Crashed: cached.crashed,
			Unstarted: cached.unstarted, Silent: cached.silent, AwaitsSecrets: cached.injection != nil && cached.injection.Waiting != nil,
		}}
		if p.Terminating && len(cached.starts) == 0 {
			continue
		}
		maps.Copy(p.conditions, cached.conditions)
		o.pods = append(o.pods, p)
		if err := o.observeInjected(ctx, p); err != nil {
			return err
		}
		if err := o.observeObjects(ctx, p); err != nil {
			return err
		}
	}
	err := o.observeTemplate(ctx)
	o.observePins()
	return err
}

// observeTemplate finds what pods that are yet to be made will use.
func (o *observation) observeTemplate(ctx context.Context) error {
	w := o.workload
	if w.mistake != nil {
		o.problem = decide.Problem{State: v1alpha1.Failing, Reason: string(providers.Invalid), Message: w.mistake.Error()}
	} else if w.declared != nil {
		for _, use := range w.declared.Uses() {
			o.use(use.Reference, w.template.serviceAccount, "", "")
		}
	}
	policy := w.policy.Over(w.template.policy)
	for _, use := range w.template.usesUnder(policy) {
		followed, err := o.follow(ctx, use, w.template.asksFor(policy, use.Object))
		if err != nil {
			return err
		}
		if followed != nil {
			o.problem = cmp.Or(o.problem, followed.problem)
			o.useOrigins(use, followed, nil, true)
		}
		if followed != nil && use.Container == "" && followed.content != nil && !followed.content.Has("") {
			o.remark = use.Object.String() + " is in " + declaration.WatchKey + ", but neither exists nor is used: check the name"
		}
	}
	return nil
}

func (o *observation) use(ref expr.Reference, serviceAccount, via, version string) {
	k := useKey{via, ref.String()}
	if o.uses[k] == nil {
		o.uses[k] = &v1alpha1.Use{Reference: k.reference, Via: via}
	}
	if use := o.uses[k]; version != "" && !slices.Contains(use.Versions, version) {
		use.Versions = append(use.Versions, version)
	}
	if ref.Version != "" && !slices.Contains(o.pins[serviceAccount], ref) {
		o.pins[serviceAccount] = append(o.pins[serviceAccount], ref)
	}
}

// matters reports whether there is anything to keep current.
func (o *observation) matters() bool {
	return len(o.uses)+len(o.objects) > 0 || o.problem.State != "" ||
		slices.ContainsFunc(o.pods, func(p *observedPod) bool { return p.cached.injection != nil || p.cached.uninjected })
}

// change names some content, which sum stands for.
func (o *observation) change(subjects []string, sum string) decide.Change {
	changed := strings.Join(subjects, ", ")
	words := strings.Fields(notInNames.ReplaceAllString(strings.ToLower(changed), " "))
	name := strings.Join(words[max(len(words)-2, 0):], "-")
	return decide.Change{
		Rotation: fmt.Sprintf("%.60s-%.12s", name, v1alpha1.HashName(changed+" "+sum)), Changed: work.Shorten(changed), Subjects: subjects[:min(len(subjects), maxSubjects)],
	}
}

// subjectOf names a reference in a way that can be compared between workloads.
func (o *observation) subjectOf(ref expr.Reference, serviceAccount string) string {
	sources, scope := o.roller.Catalog, ""
	if ref.Version = ""; sources.Summary(ref.Source).PerNamespace {
		scope = o.key.Namespace
	} else if caller, err := sources.Caller(o.key.Namespace, serviceAccount); err == nil {
		scope = sources.Account(caller, ref)
	}
	ref.Role = ""
	return strings.TrimPrefix(scope+"/"+ref.String(), "/")
}

// lacks notes that a pod holds an old value, and returns the note for more to be added.
func (p *observedPod) lacks(change decide.Change, remedy decide.Remedy, advice string, causes ...audit.Reference) *decide.Stale {
	texts := make([]string, len(causes))
	for i, cause := range causes {
		if texts[i] = cause.Reference + " changed"; cause.PreviousVersion != "" && cause.PreviousVersion != cause.Version {
			texts[i] += strings.TrimSuffix(" from version "+cause.PreviousVersion+" to "+cause.Version, " to ")
		}
	}
	p.Stale = append(p.Stale, decide.Stale{Change: change, Remedy: remedy, Advice: advice, Cause: strings.Join(texts, ", ")})
	p.causes = addCauses(p.causes, causes)
	return &p.Stale[len(p.Stale)-1]
}

func addCauses(causes, more []audit.Reference) []audit.Reference {
	for _, cause := range more {
		if len(causes) < maxCauses && !slices.ContainsFunc(causes, func(known audit.Reference) bool { return known.Reference == cause.Reference }) {
			causes = append(causes, cause)
		}
	}
	return causes
}

func (p *observedPod) has(state v1alpha1.State, reason, message string) {
	p.Problem = cmp.Or(p.Problem, decide.Problem{State: state, Reason: reason, Message: message})
}

// cannotRead notes that a new pod would not get its values.
func (p *observedPod) cannotRead(err error) {
	if errors.Is(err, resolve.ErrMayNotRequestTokens) { // A new pod would, with its own.
		p.has(v1alpha1.Unknown, decide.ReasonNoEvidence, err.Error())
		return
	}
	class := providers.ClassOf(err)
	p.Unreadable, p.Problem = true, decide.Problem{State: v1alpha1.Failing, Reason: string(class), Message: err.Error()}
	if class.IsOutage() {
		p.Problem.State = v1alpha1.Unknown
	}
}

// result puts together what was observed and what is remembered.
func (o *observation) result() *decide.Workload {
	w, t := o.workload, o.tracked
	policy := w.policy.Over(w.template.policy)
	result := &decide.Workload{
		Workload: o.key, Replicas: w.replicas, Blocked: w.blocked, Refused: w.refused, Behind: w.observed < max(w.Generation, t.generation),
		Downtime: w.downtime, Trial: policy.Trial, Released: o.release() != "" && o.release() != t.released,
		Problem: cmp.Or(o.problem, decide.Problem{State: v1alpha1.Current, Message: o.remark}),
		Last:    t.last, StaleSince: t.staleSince, Noticed: t.noticed, NotBefore: t.notBefore,
	}
	var err error
	if result.Window, err = o.window(policy); cmp.Or(err, w.mistake) != nil {
		result.Blocked = cmp.Or(w.blocked, "an annotation has a mistake: "+cmp.Or(err, w.mistake).Error())
	}
	o.rememberValues()
	result.Present, result.Values = t.present, t.values
	live := int32(0)
	for _, p := range o.pods {
		if !p.Terminating {
			live++
		}
		if p.reload != "" && (t.reloading || p.conditions[v1alpha1.ReloadCondition].message == p.reload) {
			p.allowReload()
		} else {
			delete(p.conditions, v1alpha1.ReloadCondition)
		}
		p.Latest = p.Latest && (w.blocked != "" || w.observed >= t.generation) // Its controller is about to replace it.
		result.Pods = append(result.Pods, p.Pod)
	}
	if result.Missing = max(w.replicas-max(live, w.made), 0); result.Missing > 0 {
		result.Refused = cmp.Or(o.refusal(), w.refused)
	}
	return result
}

// rememberValues leaves them as they were while no pod can tell.
func (o *observation) rememberValues() {
	tells := func(p *observedPod) bool { return p.Latest && !p.Terminating }
	all, present := !slices.ContainsFunc(o.pods, tells), map[string]decide.Change{}
	for _, p := range o.pods {
		if !all && !tells(p) {
			continue
		}
		if p.Unreadable {
			return
		}
		for _, change := range p.present {
			present[change.Rotation] = change
		}
	}
	if len(o.pods) == 0 {
		return
	}
	t, sum := o.tracked, o.roller.DigestKey.New("change", string(o.workload.UID))
	t.present = nil
	for _, name := range sets.List(sets.KeySet(present)) {
		sum.Add([]byte(name))
		t.present = append(t.present, present[name])
	}
	t.reloading, t.values = t.reloading && t.values == sum.Sum(), sum.Sum()
}

func (o *observation) window(policy declaration.Policy) (*declaration.Window, error) {
	namespace := o.roller.Catalog.Namespaces.Get("", o.key.Namespace)
	if policy.Window != nil || namespace == nil || namespace.Annotations[declaration.WindowKey] == "" {
		return cmp.Or(policy.Window, &o.roller.settings.Window), nil
	}
	own, err := declaration.ParsePolicy(map[string]string{declaration.WindowKey: namespace.Annotations[declaration.WindowKey]})
	if err != nil {
		return &o.roller.settings.Window, fmt.Errorf("on the namespace: %w", err)
	}
	return own.Window, nil
}

// release is on the pods of a workload that keyferry cannot restart.
func (o *observation) release() string {
	release := o.workload.release
	for _, p := range o.pods {
		release = max(release, p.cached.release)
	}
	return release
}

// refusal is what admission says to the template, for the kinds whose status does not tell.
func (o *observation) refusal() string {
	w := o.workload
	caller, err := o.roller.Catalog.Caller(o.key.Namespace, w.template.serviceAccount)
	if err != nil || w.declared == nil {
		return ""
	}
	o.next = decide.Earliest(o.now, o.next, o.now.Add(work.FailureRetry))
	for _, use := range w.declared.Uses() {
		if err := o.roller.Catalog.Authorize(caller, use.Reference); err != nil {
			return use.Wrap(fmt.Errorf("%s: %w", use.Reference.Secret(), err)).Error()
		}
	}
	return ""
}
