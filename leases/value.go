package leases

import (
	"slices"
	"strings"
	"time"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve/expr"
)

const (
	// idPrefix tells an issued value's version from a store's own.
	idPrefix = "issue-"
	// maxGrace bounds how long a value outlives its replacement, for a program to take that up.
	maxGrace = 5 * time.Minute
)

// Already stands for a time that has long passed.
var Already = time.Unix(1, 0)

// A Value is an issued value and its content.
type Value struct {
	v1alpha1.IssuedValue
	Secret providers.Secret
	// NotReplaced is why it is given although another is due.
	NotReplaced error
}

// IsID reports whether a version names an issued value.
func IsID(version string) bool { return strings.HasPrefix(version, idPrefix) }

// SourceOf returns the name of the SecretSource that a value is from.
func SourceOf(value v1alpha1.IssuedValue) string {
	source, _, _ := strings.Cut(value.Reference, ":")
	return source
}

// Find returns nil if the record has no such value.
func Find(record *v1alpha1.IssueRecord, id string) *v1alpha1.IssuedValue {
	if i := slices.IndexFunc(record.Values, func(value v1alpha1.IssuedValue) bool { return value.ID == id }); i >= 0 {
		return &record.Values[i]
	}
	return nil
}

// Among returns the value for a reference that has one of these IDs, or nil.
func Among(record *v1alpha1.IssueRecord, ids []string, ref expr.Reference) *v1alpha1.IssuedValue {
	for _, id := range ids {
		if value := Find(record, id); value != nil && value.Reference == ref.Whole().String() {
			return value
		}
	}
	return nil
}

// Newest returns the last value for a reference that is in one of these states, or nil.
func Newest(record *v1alpha1.IssueRecord, reference string, states ...v1alpha1.IssueState) *v1alpha1.IssuedValue {
	for i, value := range slices.Backward(record.Values) {
		if value.Reference == reference && slices.Contains(states, value.State) {
			return &record.Values[i]
		}
	}
	return nil
}

// A Schedule is when a value must be replaced. Its times are zero for one that never ends.
type Schedule struct {
	// From Due a replacement is wanted. From Urgent, which is halfway from there to Ends, nothing may hold that up.
	Due, Urgent, Ends time.Time
}

// ScheduleOf takes nil for a value that is on no record. That has ended, since nothing renews it.
func ScheduleOf(value *v1alpha1.IssuedValue) Schedule {
	if value == nil || value.State != v1alpha1.Live {
		return Schedule{Already, Already, Already}
	}
	if !value.StopTime.IsZero() {
		return Schedule{Already, Already, value.StopTime.Time}
	}
	due, ends := value.ReplaceTime.Time, value.EndTime.Time
	return Schedule{due, due.Add(ends.Sub(due) / 2), ends}
}

// EndOf returns when a value ends or did, or zero if it never does.
func EndOf(value *v1alpha1.IssuedValue) time.Time {
	return Earliest(value.EndTime.Time, value.StopTime.Time)
}

// Or returns the earlier of each time.
func (s Schedule) Or(other Schedule) Schedule {
	return Schedule{Earliest(s.Due, other.Due), Earliest(s.Urgent, other.Urgent), Earliest(s.Ends, other.Ends)}
}

// Earliest returns the earliest of the times that is not zero, or zero.
func Earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if first.IsZero() || !t.IsZero() && t.Before(first) {
			first = t
		}
	}
	return first
}

// HasCome reports whether a time of a Schedule has.
func HasCome(t, now time.Time) bool { return !t.IsZero() && !now.Before(t) }

// Grace is how long a value is kept once its successor is in place.
func Grace(value v1alpha1.IssuedValue) time.Duration {
	if value.EndTime.IsZero() {
		return maxGrace
	}
	return min(value.EndTime.Sub(value.IssueTime.Time)/10, maxGrace)
}

// AuditLine is that of an action which worked.
func AuditLine(action audit.Action, actor string, holder v1alpha1.Holder, value v1alpha1.IssuedValue) audit.Line {
	role, serviceAccount, _ := strings.Cut(value.Identity, " ")
	line := audit.Line{
		Action: action, Outcome: audit.OK, Actor: actor, Kind: holder.Kind, Namespace: holder.Namespace, Name: holder.Name,
		References: []audit.Reference{{Reference: value.Reference, Version: value.ID, Role: role, ServiceAccount: serviceAccount, Ends: value.EndTime.UTC()}},
	}
	if holder.Kind == v1alpha1.PodHolder {
		line.UID = string(holder.UID)
	}
	return line
}
