// Package audit writes one JSON line for each thing that keyferry does with a secret, and counts them.
package audit

import (
	"encoding/json"
	"io"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/keyferry/keyferry/providers"
)

// An Action is what a line is about.
type Action string

// The actions.
const (
	Admission    Action = "admission"
	Delivery     Action = "delivery"
	Reload       Action = "reload"
	HandOver     Action = "hand-over"
	SecretWrite  Action = "secret-write"
	SecretDelete Action = "secret-delete"
	Restart      Action = "restart"
	Issue        Action = "issue"
	Renewal      Action = "renewal"
	Revocation   Action = "revocation"
	// UnprovedRefusal is for a pod that the mutating webhook refused. Any caller can cause one.
	UnprovedRefusal Action = "unproved-refusal"
)

// An Outcome is how an action ended.
type Outcome string

// The outcomes.
const (
	OK      Outcome = "ok"
	Stale   Outcome = "stale"
	Refused Outcome = "refused"
	Failed  Outcome = "failed"
	Held    Outcome = "held"
)

// A Line never holds a value, or a digest of one.
type Line struct {
	Time    time.Time `json:"time"`
	Action  Action    `json:"audit"`
	Outcome Outcome   `json:"outcome"`
	Reason  string    `json:"reason,omitempty"`
	Message string    `json:"message,omitempty"`
	// Actor is the Kubernetes user who asked, or the address of a caller who proved no name.
	Actor      string      `json:"actor"`
	Kind       string      `json:"kind,omitempty"`
	Namespace  string      `json:"namespace,omitempty"`
	Name       string      `json:"name,omitempty"`
	UID        string      `json:"uid,omitempty"`
	DryRun     bool        `json:"dryRun,omitempty"`
	References []Reference `json:"references,omitempty"`
}

// A Reference is one secret that an action concerned.
type Reference struct {
	Reference       string `json:"reference"`
	Version         string `json:"version,omitempty"`
	PreviousVersion string `json:"previousVersion,omitempty"`
	Role            string `json:"role,omitempty"`
	// ServiceAccount is set if the store saw that one, and not keyferry.
	ServiceAccount string `json:"serviceAccount,omitempty"`
	Stale          bool   `json:"stale,omitempty"`
	// Ends is when an issued value does.
	Ends time.Time `json:"ends,omitzero"`
}

// Fail makes the line report err: as a refusal if it is a denial, or else as a failure.
func (l *Line) Fail(err error) {
	class := providers.ClassOf(err)
	l.Outcome, l.Reason, l.Message = Failed, string(class), err.Error()
	if class == providers.Denied {
		l.Outcome = Refused
	}
}

var actions = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
	Name: "keyferry_actions_total", Help: "Audit lines written.",
}, []string{"action", "outcome", "reason"})

// A Log is safe for concurrent use. Write returns only once its line is out, so a crash loses none for what was done.
type Log struct {
	mu      sync.Mutex
	out     io.Writer
	pending []byte
}

// NewLog writes to out.
func NewLog(out io.Writer) *Log {
	actions.WithLabelValues(string(Issue), string(Failed), string(providers.Unavailable)) // Its alert has a series where nothing is issued.
	return &Log{out: out}
}

// Write stamps, counts and writes one line.
func (l *Log) Write(line Line) {
	line.Time = time.Now().UTC()
	actions.WithLabelValues(string(line.Action), string(line.Outcome), line.Reason).Inc()
	encoded, err := json.Marshal(&line)
	if err == nil {
		l.add(encoded)
		// Under load, others add their lines meanwhile, and one write wakes the container runtime for all.
		runtime.Gosched()
		err = l.flush()
	}
	if err != nil {
		slog.Error("cannot write an audit line", "error", err)
	}
}

func (l *Log) add(line []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = append(append(l.pending, line...), '\n')
}

func (l *Log) flush() (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) > 0 {
		_, err = l.out.Write(l.pending)
		l.pending = l.pending[:0]
	}
	return err
}
