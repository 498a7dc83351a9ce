package keeper

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/reconciler/work"
)

// The states of the metric that a record has only as a message or a time.
const notRenewed, replacementLate = "NotRenewed", "Late"

var issuedValues = prometheus.NewDesc("keyferry_issued_values", "Issued values on record, by how they stand.", []string{"source", "state"}, nil)

// announce tells of what a write has changed.
func (k *Keeper) announce(before, after *v1alpha1.IssueRecord) {
	for _, old := range before.Values {
		value, u := leases.Find(after, old.ID), k.upkeepOf(before.Holder, old.ID)
		switch {
		case value == nil && errors.Is(u.err, leases.ErrKeyLost):
			k.warn(audit.Revocation, string(v1alpha1.NotRevoked), before.Holder, old, u.err.Error())
		case value == nil && u.gone && old.Leased:
			k.Audit.Write(leases.AuditLine(audit.Revocation, work.Actor, before.Holder, old))
		case value == nil || value.Message == "" || value.Message == old.Message:
		case value.State == v1alpha1.Live:
			k.warn(audit.Renewal, notRenewed, before.Holder, *value, value.Message)
		case value.State == v1alpha1.Ended && u.err != nil && value.EndTime != old.EndTime:
			k.warn(audit.Renewal, "LeaseLost", before.Holder, *value, value.Message)
		case value.State != v1alpha1.Ended && value.Leased:
			k.warn(audit.Revocation, string(v1alpha1.NotRevoked), before.Holder, *value, value.Message)
		}
	}
}

func (k *Keeper) warn(action audit.Action, reason string, holder v1alpha1.Holder, value v1alpha1.IssuedValue, message string) {
	line := leases.AuditLine(action, work.Actor, holder, value)
	line.Outcome, line.Reason, line.Message = audit.Failed, reason, message
	k.Audit.Write(line)
	object := &corev1.ObjectReference{APIVersion: "v1", Kind: holder.Kind, Namespace: holder.Namespace, Name: holder.Name}
	if holder.Kind == v1alpha1.PodHolder {
		object.UID = holder.UID
	}
	k.Cluster.Events.Event(object, corev1.EventTypeWarning, reason, work.Shorten(value.Reference+": "+message))
}

func (k *Keeper) measure(out chan<- prometheus.Metric) {
	counts, now := map[[2]string]float64{}, time.Now()
	for _, source := range k.Catalog.Sources.List() {
		for _, state := range []string{string(v1alpha1.Live), notRenewed, replacementLate, string(v1alpha1.NotRevoked)} {
			if source.Spec.Vault != nil {
				counts[[2]string{source.Name, state}] = 0
			}
		}
	}
	for _, record := range k.Ledger.List() {
		for _, value := range record.Values {
			state := string(value.State)
			switch {
			case value.State == v1alpha1.Revoking && value.Message != "" && value.Leased:
				state = string(v1alpha1.NotRevoked)
			case value.State != v1alpha1.Live:
			case value.Message != "":
				state = notRenewed
			case leases.HasCome(leases.ScheduleOf(&value).Urgent, now):
				state = replacementLate
			}
			counts[[2]string{leases.SourceOf(value), state}]++
		}
	}
	for labels, count := range counts {
		out <- prometheus.MustNewConstMetric(issuedValues, prometheus.GaugeValue, count, labels[:]...)
	}
}
