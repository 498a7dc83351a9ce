// Package delivery is the endpoint that agents call: a pod's token in, that pod's secrets out.
package delivery

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/delivery/imagecmd"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/internal/health"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve/catalog"
	"github.com/keyferry/keyferry/resolve/digest"
)

const (
	maxHeaderSize = 16 << 10
	// transferTimeout bounds the handshake, reading a request and writing an answer.
	transferTimeout = 10 * time.Second
	// workTimeout bounds a delivery, and is under the agent's own deadline.
	workTimeout = 35 * time.Second
)

// A Server delivers secrets. Its caches, and its catalog's, must be running.
type Server struct {
	*Pods
	cluster   *kube.Cluster
	catalog   *catalog.Catalog
	images    *imagecmd.Finder
	digestKey func() digest.Key
	audit     *audit.Log
	limits    *limits
	loans     loans
	ledger    *leases.Ledger
	// draining ends the waits of reload sidecars, which then ask another replica.
	draining chan struct{}
}

// NewServer returns a server that is yet to listen.
func NewServer(cluster *kube.Cluster, sources *catalog.Catalog, images *imagecmd.Finder, digestKey func() digest.Key, log *audit.Log) *Server {
	s := &Server{
		Pods: newPods(cluster, sources), cluster: cluster, catalog: sources, images: images,
		digestKey: digestKey, audit: log, limits: newLimits(), draining: make(chan struct{}),
		ledger: leases.NewLedger(cluster, sources.Resolver, digestKey, log),
	}
	s.ledger.OnChange(func(before, after *v1alpha1.IssueRecord) { s.wakeSidecar(cmp.Or(after, before).Holder.UID) })
	sources.ServesPods, sources.Tokens = true, s.loans.token
	return s
}

// Caches are those that must be running.
func (s *Server) Caches() kube.Caches { return kube.Caches{s.Pods, s.ledger} }

// Serve answers on listener until ctx ends. It must come from fair.Listen.
func (s *Server) Serve(ctx context.Context, listener net.Listener, certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)) error {
	mux := http.NewServeMux()
	mux.Handle("POST "+wire.DeliverPath, s.handler(audit.Delivery, s.deliver))
	mux.Handle("POST "+wire.ReloadPath, s.handler(audit.Reload, s.reload))
	mux.HandleFunc("POST "+handOverPath, s.handOver)
	mux.HandleFunc("POST "+wire.CommandPath, s.serveCommand)
	server := &http.Server{
		Handler: mux, MaxHeaderBytes: maxHeaderSize, ReadTimeout: transferTimeout, WriteTimeout: transferTimeout, ConnContext: fair.ConnContext,
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug), // Any port scan fails a handshake.
	}
	server.SetKeepAlivesEnabled(false)
	server.RegisterOnShutdown(func() { close(s.draining) })
	config := &tls.Config{GetCertificate: certificate, MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true}
	return health.Run(ctx, server, func() error { return server.Serve(tls.NewListener(listener, config)) })
}

// A call is one request from a pod whose identity is proven.
type call struct {
	pod     *pod
	request wire.Request
	line    *audit.Line
	arrived time.Time
	// memory is charged to the pod's namespace until the answer is written.
	memory *fair.Use
	size   int
}

// keep charges for more bytes.
func (c *call) keep(bytes int) error {
	if c.size += bytes; !c.memory.Set(fair.Charge{Tenant: c.pod.Namespace, Bytes: c.size}) {
		return errOverShare
	}
	return nil
}

// A job returns no payload and no error when it has nothing new.
type job func(context.Context, *call) (*wire.Payload, error)

func (s *Server) handler(action audit.Action, do job) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := &call{line: &audit.Line{Action: action, Outcome: audit.OK, Actor: r.RemoteAddr}, arrived: time.Now()}
		c.memory = s.catalog.Memory.NewUse(func() { _ = fair.ConnOf(r.Context()).Close() })
		defer c.memory.Release()
		payload, err := s.answer(w, r, c, do)
		if payload != nil {
			err = c.keep(encodedSize(payload))
		}
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTimeout))
		switch {
		case err != nil:
			s.refuse(w, c, err)
		case payload == nil:
			w.WriteHeader(http.StatusNoContent)
		default:
			// The line comes first: no value leaves without one.
			s.audit.Write(*c.line)
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(payload) // An agent that misses it asks again.
		}
		if action == audit.Delivery {
			deliverySeconds.Observe(time.Since(c.arrived).Seconds())
		}
	}
}

func (s *Server) answer(w http.ResponseWriter, r *http.Request, c *call, do job) (_ *wire.Payload, err error) {
	if c.pod, err = s.authenticate(r, c.line); err != nil {
		return nil, err
	}
	leave, err := s.limits.perPod.take(r.Context(), string(c.pod.UID))
	if err != nil {
		return nil, err
	}
	defer leave()
	size := wire.MaxRequestSize
	if r.ContentLength >= 0 {
		size = int(min(r.ContentLength, wire.MaxRequestSize))
	}
	// Both texts take several times their size once they are parsed.
	if err := c.keep(fair.ConnectionSize + 4*(size+len(c.pod.injection.Frozen.Value()))); err != nil {
		return nil, err
	}
	fair.ConnOf(r.Context()).Use.Release()
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(transferTimeout))
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, wire.MaxRequestSize)).Decode(&c.request) != nil {
		return nil, errors.New("the request is not JSON of at most 1 MiB: give the pod fewer or smaller imagePullSecrets")
	}
	_ = control.SetReadDeadline(time.Time{})
	ctx, giveBack := s.borrowTokens(r.Context(), c)
	defer giveBack()
	return do(ctx, c)
}

// report tells the audit log and the pod's owner of a failure.
func (s *Server) report(c *call, err error) {
	line := *c.line
	line.Fail(err)
	s.audit.Write(line)
	if c.pod != nil {
		reason := map[audit.Action]string{audit.Delivery: "DeliveryFailed", audit.Reload: "ReloadFailed"}[line.Action]
		s.cluster.Events.Event(c.pod.reference(), corev1.EventTypeWarning, reason, err.Error())
	}
}

func (s *Server) refuse(w http.ResponseWriter, c *call, err error) {
	s.report(c, err)
	status := map[providers.Class]int{
		providers.NotFound: http.StatusNotFound, providers.Denied: http.StatusForbidden, providers.Invalid: http.StatusBadRequest,
		providers.Throttled: http.StatusTooManyRequests, providers.Unavailable: http.StatusServiceUnavailable,
	}[providers.ClassOf(err)]
	if providers.ClassOf(err) == providers.Denied && c.pod == nil {
		status = http.StatusUnauthorized
	}
	http.Error(w, err.Error(), status)
}
