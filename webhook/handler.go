package webhook

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
)

const (
	// maxReviewSize holds an object and its old state, each at the API server's limit.
	maxReviewSize = 7 << 20
	// maxAuditAnnotation keeps the API server's audit record small. keyferry's own line has the whole list.
	maxAuditAnnotation = 2048
	maxWarnings        = 10
)

var admissionSeconds = promauto.With(metrics.Registry).NewHistogram(prometheus.HistogramOpts{
	Name: "keyferry_admission_seconds", Help: "How long admission took.", Buckets: prometheus.ExponentialBuckets(0.0001, 4, 8),
})

var asTheAPIServerReads = jsonv2.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// A Cluster is what admission knows of other objects, all of it from memory.
type Cluster interface {
	Caller(namespace, serviceAccount string) (resolve.Caller, error)
	Authorize(resolve.Caller, expr.Reference) error
	Surroundings(namespace string) Surroundings
}

// Admission answers the API server.
type Admission struct {
	*Injector
	Cluster Cluster
	Audit   *audit.Log
}

// A request is the part of an AdmissionRequest that is used. Decoding it straight into
// slim types reads the object once, where the library's handler would read it three times.
type request[T any] struct {
	UID       types.UID `json:"uid"`
	Namespace string    `json:"namespace"`
	DryRun    bool      `json:"dryRun"`
	Kind      struct {
		Kind string `json:"kind"`
	} `json:"kind"`
	UserInfo struct {
		Username string `json:"username"`
	} `json:"userInfo"`
	Object    *T `json:"object"`
	OldObject *T `json:"oldObject"`
}

// A verdict allows the object unless err is set.
type verdict struct {
	name     string
	uses     []declaration.Import
	patch    Patch
	warnings []string
	err      error
}

// Pods is the mutating webhook. Anyone can call it, so it consults no access rule, learns only a source's audience, and believes no user's name.
// An outcome other than a refusal is PodAccess's to report.
func (a *Admission) Pods() http.Handler {
	refusals := newRefusalLog(a.Audit)
	return serve(a.injectPod, func(caller string, line audit.Line) audit.Outcome {
		if line.Outcome != audit.Refused {
			return ""
		}
		refusals.write(caller, line)
		return line.Outcome
	})
}

// PodAccess is the validating webhook for pods.
func (a *Admission) PodAccess() http.Handler { return serve(a.admitPod, a.report) }

// Workloads is the validating webhook for workloads.
func (a *Admission) Workloads() http.Handler { return serve(a.admitWorkload, a.report) }

// A reporter writes what is due in the audit log, and returns the outcome for the API server's own, if there is one.
type reporter func(caller string, line audit.Line) audit.Outcome

func (a *Admission) report(_ string, line audit.Line) audit.Outcome {
	a.Audit.Write(line)
	return line.Outcome
}

// parsePod returns no declaration if the verdict is a refusal.
func parsePod(pod *Pod) (*declaration.Declaration, verdict) {
	result := verdict{name: cmp.Or(pod.Metadata.Name, pod.Metadata.GenerateName)}
	declared, err := declaration.Parse(pod.Metadata.Annotations)
	if result.err = err; err != nil {
		return nil, result
	}
	result.uses = declared.Uses()
	return declared, result
}

func (a *Admission) injectPod(r *request[Pod]) verdict {
	declared, result := parsePod(r.Object)
	if declared != nil {
		result.patch, result.err = a.Inject(r.Object, declared, a.Cluster.Surroundings(r.Namespace))
	}
	return result
}

func (a *Admission) admitPod(r *request[Pod]) verdict {
	declared, result := parsePod(r.Object)
	if declared == nil {
		return result
	}
	if refusals := a.checkAccess(r.Namespace, r.Object, result.uses, r.Object.checkToken); len(refusals) > 0 {
		result.err = refusals[0]
	} else {
		result.warnings = quotaWarnings(declared, a.Cluster.Surroundings(r.Namespace))
	}
	return result
}

// quotaWarnings explain a refusal that may follow, since the API server's own does not say what used the quota.
func quotaWarnings(declared *declaration.Declaration, surroundings Surroundings) []string {
	if !surroundings.HasQuota || declared.OnChange != declaration.Reload || declared.IsEmpty() {
		return nil
	}
	return []string{declaration.OnChangeKey + ": reload adds a sidecar to each pod, which counts toward this namespace's ResourceQuota: leave room for it"}
}

func (a *Admission) admitWorkload(r *request[Workload]) verdict {
	result := verdict{name: cmp.Or(r.Object.Metadata.Name, r.Object.Metadata.GenerateName)}
	// The workload's own namespace may be too new to have its annotations.
	annotations := a.Cluster.Surroundings(metav1.NamespaceDefault).NamespaceAnnotations
	declared, err := a.CheckWorkload(r.Object, annotations)
	if err != nil && r.OldObject != nil {
		// A mistake that was there already must not stop scaling, or deletion.
		if _, old := a.CheckWorkload(r.OldObject, annotations); old != nil && old.Error() == err.Error() {
			result.warnings = []string{declaration.PodsWillBeRefused + err.Error()}
			return result
		}
	}
	if result.err = err; err != nil {
		return result
	}
	result.uses, result.warnings = declared.Uses(), quotaWarnings(declared, a.Cluster.Surroundings(r.Namespace))
	for _, refusal := range a.checkAccess(r.Namespace, r.Object.Template(), result.uses, nil) {
		result.warnings = append(result.warnings, declaration.PodsWillBeRefused+refusal.Error())
	}
	return result
}

// checkAccess is a courtesy, since delivery checks again. So it passes over a namespace too new to be known here.
func (a *Admission) checkAccess(namespace string, pod *Pod, uses []declaration.Import, checkToken func(audience string) error) (refusals []error) {
	account := cmp.Or(pod.Spec.ServiceAccountName, "default")
	caller, unknown := a.Cluster.Caller(namespace, account)
	caller.Namespace, caller.ServiceAccount, caller.CheckToken = namespace, account, checkToken
	allowed := make(map[expr.Reference]bool, len(uses))
	for _, use := range uses {
		secret := use.Reference.Whole()
		if allowed[secret] {
			continue
		}
		err := a.Cluster.Authorize(caller, use.Reference)
		if allowed[secret] = err == nil || unknown != nil && providers.ClassOf(err) == providers.Denied; !allowed[secret] && len(refusals) < maxWarnings {
			refusals = append(refusals, use.Wrap(fmt.Errorf("%s: %w", secret, err)))
		}
	}
	return refusals
}

func serve[T any](admit func(*request[T]) verdict, report reporter) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		started := time.Now()
		var review struct {
			Request *request[T] `json:"request"`
		}
		err := jsonv2.UnmarshalRead(http.MaxBytesReader(w, r.Body, maxReviewSize), &review, asTheAPIServerReads)
		if err != nil || review.Request == nil || review.Request.Object == nil {
			http.Error(w, "the body is not an AdmissionReview with an object, of at most 7 MiB", http.StatusBadRequest)
			return
		}
		asked, result := review.Request, admit(review.Request)
		line := result.auditLine()
		line.Actor, line.Kind, line.Namespace, line.DryRun = asked.UserInfo.Username, asked.Kind.Kind, asked.Namespace, asked.DryRun
		line.Outcome = report(r.RemoteAddr, line)

		answer, err := json.Marshal(admissionv1.AdmissionReview{
			TypeMeta: metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "AdmissionReview"},
			Response: result.response(asked.UID, line),
		})
		utilruntime.Must(err) // It is plain data.
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(len(answer)))
		_, _ = w.Write(answer) // The API server reports a lost answer.
		admissionSeconds.Observe(time.Since(started).Seconds())
	}
}

func (v verdict) auditLine() audit.Line {
	line := audit.Line{Action: audit.Admission, Outcome: audit.OK, Name: v.name, Message: strings.Join(v.warnings, "; ")}
	line.References = make([]audit.Reference, 0, len(v.uses))
	listed := make(map[string]bool, len(v.uses))
	for _, use := range v.uses {
		if reference := use.Reference.String(); !listed[reference] {
			listed[reference], line.References = true, append(line.References, audit.Reference{Reference: reference})
		}
	}
	if v.err != nil {
		line.Fail(v.err)
		line.Outcome = audit.Refused
	}
	return line
}

// firstReferences are as many as fit in an audit annotation.
func firstReferences(references []audit.Reference) []audit.Reference {
	size := 0
	for i, reference := range references {
		if size += len(reference.Reference) + 1; size > maxAuditAnnotation {
			return references[:i]
		}
	}
	return references
}

func (v verdict) response(uid types.UID, line audit.Line) *admissionv1.AdmissionResponse {
	var references strings.Builder
	first := firstReferences(line.References)
	for _, ref := range first {
		references.WriteString(ref.Reference + " ")
	}
	if len(first) < len(line.References) {
		references.WriteString("...")
	}
	response := &admissionv1.AdmissionResponse{
		UID: uid, Allowed: v.err == nil, Warnings: v.warnings, AuditAnnotations: map[string]string{"references": strings.TrimSpace(references.String())},
	}
	if line.Outcome != "" {
		response.AuditAnnotations["outcome"] = string(line.Outcome)
	}
	if v.err != nil {
		response.Result = &metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: v.err.Error()}
	} else if len(v.patch) > 0 {
		response.Patch, response.PatchType = v.patch.JSON(), new(admissionv1.PatchTypeJSONPatch)
	}
	return response
}
