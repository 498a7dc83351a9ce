// Package status repeats the reconciler's answer to who uses which secrets, and whether each is current. It reads no value.
package status

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/cluster"
	"github.com/keyferry/keyferry/cli/output"
)

// Kept is the state of a Secret that nothing asks for any more.
const Kept v1alpha1.State = "kept"

// An ID names an object.
type ID struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

func (id ID) String() string { return cluster.NameOf(id.Kind, id.Name) }

// An Item is a workload, a synced or kept Secret, or a source.
type Item struct {
	ID
	State  v1alpha1.State `json:"state"`
	Reason string         `json:"reason,omitempty"`
	Why    string         `json:"why,omitempty"`
	// These are as in a workload's v1alpha1.Verdict.
	Until      *metav1.Time             `json:"until,omitempty"`
	Trial      *v1alpha1.Workload       `json:"trial,omitempty"`
	Pods       map[v1alpha1.State]int32 `json:"pods,omitempty"`
	Uses       []v1alpha1.Use           `json:"uses,omitempty"`
	UsesMore   bool                     `json:"usesMore,omitempty"`
	Objects    []string                 `json:"objects,omitempty"`
	Releasable bool                     `json:"-"`
	Pod        string                   `json:"-"`
	// Version is a synced Secret's.
	Version string `json:"version,omitempty"`
	// EndTime is when the first of its issued values ends, however it is renewed.
	EndTime *metav1.Time `json:"endTime,omitempty"`

	IsWorkload bool `json:"-"`
	// Named is set when the query names it, or one of its pods.
	Named bool `json:"-"`
	// sources are those of all its uses, even of those that the query hides.
	sources []string
	// selector is a ClusterSyncedSecret's.
	selector labels.Selector
}

// A Report is the answer to a query.
type Report struct {
	Items []*Item `json:"items"`
	// Notes say what is missing from it.
	Notes []string `json:"notes,omitempty"`

	allNamespaces, detailed bool
}

// WriteText is a table. It gives every reference a line when the query was narrow.
func (r *Report) WriteText(w io.Writer) {
	const namespace, ends = 0, 4
	rows := [][]string{{"NAMESPACE", "NAME", "STATE", "CURRENT", "ENDS", "USES", "WHY"}}
	for _, item := range r.Items {
		uses := item.describeUses(r.detailed)
		rows = append(rows, []string{item.Namespace, item.String(), string(item.State), item.describePods(), describeEnd(item.EndTime), uses[0], item.describeWhy()})
		for _, use := range uses[1:] {
			rows = append(rows, []string{"", "", "", "", "", use, ""})
		}
	}
	anyEnds := slices.ContainsFunc(r.Items, func(item *Item) bool { return item.EndTime != nil })
	for i := range rows {
		if !anyEnds {
			rows[i] = slices.Delete(rows[i], ends, ends+1)
		}
		if !r.allNamespaces {
			rows[i] = slices.Delete(rows[i], namespace, namespace+1)
		}
	}
	if len(r.Items) > 0 {
		output.Table(w, rows)
	}
	for _, note := range r.Notes {
		fmt.Fprintln(w, output.Line(note))
	}
}

func describeEnd(end *metav1.Time) string {
	if end == nil {
		return "-"
	}
	return end.UTC().Format(time.RFC3339)
}

// describeWhy adds what the item waits for, and until when.
func (i *Item) describeWhy() string {
	switch {
	case i.Until != nil:
		return strings.TrimSpace(fmt.Sprintf("%s (%s until %s)", i.Why, i.Reason, i.Until.UTC().Format(time.RFC3339)))
	case i.Why == "":
		return i.Reason
	case i.State == v1alpha1.Stale && i.Reason != "":
		return i.Why + " (" + i.Reason + ")"
	default:
		return i.Why
	}
}

func (i *Item) describePods() string {
	var total int32
	for _, count := range i.Pods {
		total += count
	}
	if total == 0 {
		return "-"
	}
	return fmt.Sprintf("%d/%d", i.Pods[v1alpha1.Current], total)
}

func (i *Item) describeUses(detailed bool) (lines []string) {
	for _, use := range i.Uses {
		line := use.Reference
		if use.Via != "" {
			line += " via " + use.Via
		}
		if len(use.Versions) > 0 {
			line += " (version " + strings.Join(use.Versions, ", ") + ")"
		}
		if use.EndTime != nil && detailed {
			line += " (ends " + describeEnd(use.EndTime) + ")"
		}
		lines = append(lines, line)
	}
	for _, object := range i.Objects {
		if !slices.ContainsFunc(i.Uses, func(use v1alpha1.Use) bool { return object == "secret/"+use.Via }) {
			lines = append(lines, object)
		}
	}
	if i.UsesMore {
		lines = append(lines, "(more than can be listed)")
	}
	switch {
	case len(lines) == 0:
		return []string{"-"}
	case detailed || len(lines) == 1:
		return lines
	default:
		return []string{fmt.Sprintf("%s +%d more", lines[0], len(lines)-1)}
	}
}
