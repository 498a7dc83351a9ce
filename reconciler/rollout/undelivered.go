package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/reconciler/rollout/decide"
	"github.com/keyferry/keyferry/reconciler/sources"
	"github.com/keyferry/keyferry/reconciler/work"
	"github.com/keyferry/keyferry/resolve/expr"
)

const injectionOf = "the injection of "

// slowAgent is how long an agent may run before it is reported.
const slowAgent = 20 * time.Second

var (
	uninjectedPods = prometheus.NewDesc("keyferry_uninjected_pods", "Live pods that ask for secrets but were never injected.", nil, nil)
	waitingPods    = prometheus.NewDesc("keyferry_waiting_pods", "Pods whose agent has long been waiting for their secrets.", nil, nil)
	outlivingPods  = prometheus.NewDesc("keyferry_outliving_pods", "Pods that are set to outlive an issued value, which keyferry will not replace.", nil, nil)

	stillWaiting = fmt.Sprintf("The agent is still waiting. If no DeliveryFailed event says why, it cannot reach keyferry: "+
		"check that keyferry-webhook is running, and that network policies let this pod reach it on port %d, and DNS.", wire.Port)
)

const neverInjected = "The pod asks for secrets but runs without them: it was created while keyferry was not installed, or annotated afterwards. " +
	"Unless keyferry restarts its workload, create it again."

// A warning is the last event about a pod, and the metric that counts it.
type warning struct {
	metric *prometheus.Desc
	at     time.Time
}

// observeUninjected has a pod replaced that runs without its secrets, if its replacement would get them.
func (o *observation) observeUninjected(p *observedPod) {
	w := o.workload
	if err := o.readTemplate(); err != nil {
		p.cannotRead(fmt.Errorf("the pod %s was never injected, and a new one would not start: %w", p.Name, err))
		o.next = decide.Earliest(o.now, o.next, o.now.Add(work.FailureRetry))
		return
	}
	if p.Latest && (w.declared == nil || w.declared.IsEmpty() || w.blocked != "" || p.policy.OnChange == declaration.Ignore) {
		p.has(v1alpha1.Failing, "NotInjected", "the pod "+p.Name+" asks for secrets but was never injected: delete it, so that it is made again")
		return
	}
	p.present = append(p.present, o.injection())
	p.Stale = append(p.Stale, decide.Stale{Change: o.injection(), Remedy: decide.Restart, Cause: "a pod runs without the secrets that it asks for"})
}

// injection is what an uninjected pod lacks. Its subject is the workload's own, since how another fares says nothing of this one.
func (o *observation) injection() decide.Change {
	return o.change([]string{injectionOf + o.key.Namespace + "/" + o.key.Kind + "/" + o.key.Name}, "")
}

// readTemplate says why a new pod would not get its secrets.
func (o *observation) readTemplate() error {
	if o.workload.declared == nil {
		return o.workload.mistake
	}
	k := readKey{serviceAccount: o.workload.template.serviceAccount, template: true}
	if v := o.plans[k]; v != nil {
		return v.err
	}
	var references []expr.Reference
	for _, use := range o.workload.declared.Uses() {
		references = append(references, use.Reference)
	}
	v := o.read(k, references)
	for _, ref := range references {
		if source := o.roller.Catalog.Sources.Get("", ref.Source); source != nil && v.err == nil {
			v.err = sources.CheckInjectable(source)
		}
	}
	for i := 0; v.snapshot != nil && v.err == nil && i < len(references); i++ {
		_, v.err = v.snapshot.Outline().Select(references[i])
	}
	return v.err
}

// checkAdmission tries a restart as a dry run, at which admission warns if it would refuse the new pods.
// Pods that were never injected are no evidence that it would not.
func (o *observation) checkAdmission(ctx context.Context, object *metav1.PartialObjectMetadata, patch client.Patch) error {
	if !slices.ContainsFunc(o.pods, func(p *observedPod) bool { return p.cached.uninjected }) {
		return nil
	}
	var refusal error
	ctx = kube.OnWarning(ctx, func(text string) {
		if strings.HasPrefix(text, declaration.PodsWillBeRefused) {
			refusal = errors.New(text)
		}
	})
	err := o.roller.Cluster.Patch(ctx, object.DeepCopy(), patch, client.DryRunAll)
	return cmp.Or(err, refusal)
}

// warnOfUndelivered reports the pods that lack their secrets, or will, and that delivery never hears from.
func (o *observation) warnOfUndelivered() {
	warnings := map[types.UID]warning{}
	warn := func(p *pod, metric *prometheus.Desc, reason, message string) {
		if warnings[p.UID] = o.tracked.warnings[p.UID]; !o.now.Before(warnings[p.UID].at.Add(reminder)) {
			warnings[p.UID] = warning{metric, o.now}
			o.roller.Cluster.Events.Event(p.reference(), corev1.EventTypeWarning, reason, message)
		}
		o.next = decide.Earliest(o.now, o.next, warnings[p.UID].at.Add(reminder))
	}
	for _, p := range o.pods {
		switch injection := p.cached.injection; {
		case p.Terminating:
		case p.cached.uninjected:
			warn(p.cached, uninjectedPods, "NotInjected", neverInjected)
		case p.outlives != "":
			warn(p.cached, outlivingPods, "ValueWillEnd", p.outlives)
		case injection == nil || injection.Waiting == nil:
		case o.now.Sub(injection.Waiting.StartedAt.Time) < slowAgent:
			o.next = decide.Earliest(o.now, o.next, injection.Waiting.StartedAt.Add(slowAgent))
		default:
			warn(p.cached, waitingPods, "WaitingForSecrets", stillWaiting)
		}
	}
	o.roller.mu.Lock()
	defer o.roller.mu.Unlock()
	o.tracked.warnings = warnings
}
